"""Models: the MDP, its transition forms and their validation."""

from jaxdp.models.factored import Factored
from jaxdp.models.form import Form
from jaxdp.models.mdp import MDP
from jaxdp.models.record import static
from jaxdp.models.sparse import Sparse
from jaxdp.models.status import SolveError, Status

__all__ = ["MDP", "Factored", "Form", "SolveError", "Sparse", "Status", "static"]
