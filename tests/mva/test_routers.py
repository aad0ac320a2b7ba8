import pytest

import sojourn as sj


def pair(service, closed):
    """A network whose jobs split at a router, and the same with the split made by the station before it."""
    classes = (
        {"user": {"entry": "think", "population": 5}}
        if closed
        else {"user": {"entry": "think", "arrival": sj.Poisson(0.6)}}
    )
    stations = {
        "think": {"discipline": "delay", "service": sj.Exponential(0.3)},
        "a": {"service": service},
        "b": {"service": service},
    }
    back = [sj.Route("user", name, "think") for name in "ab" if closed]

    def split(source):
        return [sj.Route("user", source, "a", 0.3), sj.Route("user", source, "b", 0.7), *back]

    routed = sj.Network(classes, stations | {"x": sj.Router()}, [sj.Route("user", "think", "x"), *split("x")])
    return routed, sj.Network(classes, stations, split("think"))


@pytest.mark.filterwarnings("ignore::sojourn.ApproximationWarning")
@pytest.mark.parametrize(
    ("method", "service", "closed"),
    [
        ("mva", sj.Exponential(1), False),
        ("mva", sj.Exponential(1), True),
        ("dec.spectral", sj.Erlang(3, 1), True),
        ("dec.spectral", sj.Erlang(3, 1), False),
    ],
)
def test_a_router_changes_nothing(method, service, closed):
    routed, direct = (sj.solve(network, method=method) for network in pair(service, closed))
    for station in (None, "a", "b"):
        times = [result.of(station).sojourn_time for result in (routed, direct)]
        assert (times[0].mean(), times[0].sf(4)) == pytest.approx((times[1].mean(), times[1].sf(4)), rel=1e-4)
