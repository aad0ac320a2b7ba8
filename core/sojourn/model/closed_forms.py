"""Laws in the form in which their transforms and integrals are cheapest."""

from sojourn.model.laws import Erlang, Law
from sojourn.model.source import Source
from sojourn.numerics.arith import Arith
from sojourn.numerics.distributions import Time
from sojourn.numerics.general import GammaTime


def closed_form(source: Source, arith: Arith) -> Time:
    """A law, or a process of one phase, as a `Time`. Exponential and Erlang laws become gamma laws."""
    if isinstance(source, Law) and source.order != 1 and not isinstance(source, Erlang):
        time: Time = source.variable(arith)
        return time
    shape = arith.number(source.order)
    return GammaTime(shape, 1 / (shape * source.job_rate(arith)), arith)
