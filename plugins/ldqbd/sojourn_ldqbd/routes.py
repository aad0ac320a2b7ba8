"""Loads and runs the route that the plan chose."""

from attrs import evolve

from sojourn.hooks import Options
from sojourn.model import Model, Network, Queue
from sojourn.result import Solution
from sojourn_ldqbd.plan import Pair, Plan, find_pair, plan_pooled, plan_queue
from sojourn_ldqbd.steady import Steady


def analyze(model: Model, options: Options) -> Solution:
    if isinstance(model, Network):
        from sojourn_ldqbd import pair

        found = find_pair(model)
        assert isinstance(found, Pair)
        return pair.analyze(model, found, options)
    assert isinstance(model, Queue)
    if "distribution" in options.settings:
        from sojourn_ldqbd.supplied import Supplied

        return Supplied(model, options).solution()
    plan = plan_queue(model) if options.method == "ldqbd" else plan_pooled(model)
    assert isinstance(plan, Plan)
    solution = _solved(model, options, plan).solution()
    if plan.route == "pooled":
        from sojourn_ldqbd.pooled import estimated_error

        return evolve(
            solution, error=estimated_error(model), notes=("all jobs are served by one law, fitted to their mixture",)
        )
    return solution


def _solved(queue: Queue, options: Options, plan: Plan) -> Steady:
    match plan.route:
        case "birth_death":
            from sojourn_ldqbd.birth_death import BirthDeath

            return BirthDeath(queue, options)
        case "phased" if options.arith.native and plan.phases > 1 and not (queue.makes_wait or queue.capacity):
            from sojourn_ldqbd.shared import Shared

            return Shared(queue, options)
        case "phased":
            from sojourn_ldqbd.phased import Phased

            return Phased(queue, options)
        case "delay":
            from sojourn_ldqbd.delay import Delay

            return Delay(queue, options)
        case "constant":
            from sojourn_ldqbd.constant import Constant

            return Constant(queue, options)
        case "renewal" | "embedded":
            from sojourn_ldqbd.renewal import Limited, Unlimited

            return (Unlimited if plan.route == "renewal" else Limited)(queue, options)
    from sojourn_ldqbd.pooled import pooled

    return pooled(queue, options, plan.phases)
