"""Models: the MDP, its transition forms and their validation."""

from jaxdp.backend import static
from jaxdp.forms.base import Form
from jaxdp.forms.factored import Factored
from jaxdp.forms.sparse import Sparse
from jaxdp.model.labels import Labels
from jaxdp.model.mdp import MDP
from jaxdp.model.pairs import Pairs, Table
from jaxdp.model.status import FIRST_INVALID, SolveError, Status, flag
from jaxdp.model.validation import Facts
