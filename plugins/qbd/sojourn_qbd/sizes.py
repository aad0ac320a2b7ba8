"""How large a queue's fluid form is, and what each way of solving it costs."""

from typing import NamedTuple

from sojourn.model import Feature, Queue
from sojourn.model.laws import Law

_SIGNED = frozenset({Feature.RATIONAL_ARRIVALS, Feature.RATIONAL_SERVICE})


class Shape(NamedTuple):
    """The most states that the fluid can have, and the sum of the cubes of the services' orders."""

    rising: int
    falling: int
    service_cubes: int
    is_signed: bool


def is_one_law(model: Queue) -> bool:
    """Whether the times between arrivals are given as a law, so that each arrival starts the phase afresh."""
    return len(model.sources) == 1 and isinstance(model.sources[0], Law)


def shape_of(model: Queue) -> Shape:
    orders = [service.order for service in model.services]
    starts = 1 if isinstance(model.services[0], Law) else orders[0]
    rising = sum(orders) * (1 if is_one_law(model) else model.arrival_order)
    cubes = sum([order**3 for order in orders])
    return Shape(rising, starts * model.arrival_order, cubes, not _SIGNED.isdisjoint(model.features))


def doubling_seconds(shape: Shape) -> float:
    order = float(shape.rising + shape.falling)
    if shape.falling == 1:  # no equation is left, but a distribution still squares the service's matrix
        return 1e-4 + 4e-10 * order**3
    return 4e-4 + 1e-7 * order**2 + 7e-10 * order**3


def newton_seconds(shape: Shape) -> float:
    falling = shape.falling
    return 5e-3 + falling * (3e-4 + 4e-9 * (falling**3 + shape.service_cubes + 3 * shape.rising * falling))
