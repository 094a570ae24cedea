"""The names by which `jaxdp.io.entries` imports `Sparse.from_scipy` and its result's type."""

from jaxdp.forms.sparse import FromMatrix, Sparse

Ragged = FromMatrix
from_scipy = Sparse.from_scipy
