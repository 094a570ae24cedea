"""Models from other libraries, and files of models, scenarios and policies."""

from jaxdp.io.environments import from_gymnasium
from jaxdp.io.export import to_scipy
from jaxdp.io.grids import read_grid
from jaxdp.io.histograms import read_histograms
from jaxdp.io.libraries import from_mdptoolbox, from_pairs, from_quantecon
from jaxdp.io.policies import read_policy, write_policy
from jaxdp.io.scenarios import read_scenarios
from jaxdp.io.transitions import read_transitions
from jaxdp.io.umb_reading import read_umb
from jaxdp.io.umb_writing import write_umb

__all__ = [
    "from_gymnasium",
    "from_mdptoolbox",
    "from_pairs",
    "from_quantecon",
    "read_grid",
    "read_histograms",
    "read_policy",
    "read_scenarios",
    "read_transitions",
    "read_umb",
    "to_scipy",
    "write_policy",
    "write_umb",
]
