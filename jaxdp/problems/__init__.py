"""Built-in problems."""

from jaxdp.problems.car_rental import car_rental

__all__ = ["car_rental"]
