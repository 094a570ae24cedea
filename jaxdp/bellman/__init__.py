"""The Bellman backup: its operator, the choice of an action, and the attitude to risk."""

from jaxdp.bellman.operator import REST, Backup, Bellman, Chain
from jaxdp.bellman.residual import Residual
from jaxdp.bellman.risk import Risk
