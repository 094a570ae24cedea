"""What depends on the machine, the device or JAX's inner workings."""

from jaxdp.backend import software
from jaxdp.backend.compilation import bounded_jit
from jaxdp.backend.convert import brief, is_traced, whole
from jaxdp.backend.limits import check_count, check_memory, check_table
from jaxdp.backend.record import Record, static
from jaxdp.backend.spelling import spelled
from jaxdp.backend.tuning import Tuning
