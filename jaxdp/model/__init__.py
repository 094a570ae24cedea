"""Models: the MDP, its transition forms and their validation."""

from jaxdp.backend.record import static
from jaxdp.forms.base import Form
from jaxdp.forms.factored import Factored
from jaxdp.forms.sparse import Sparse
from jaxdp.model.mdp import MDP
from jaxdp.model.status import SolveError, Status

__all__ = ["MDP", "Factored", "Form", "SolveError", "Sparse", "Status", "static"]
