"""Loads every model of line_solver.gallery in both formats, and compares the default answer with the simulator's.

python benchmarks/gallery.py [FOLDER]    # FOLDER holds files that LINE wrote earlier
"""

import contextlib
import io
import math
import sys
import tempfile
import time
from collections import Counter
from functools import cache
from pathlib import Path

from cpu_limit import OutOfTime, cpu_limit

import sojourn as sj

TOL = 0.03
"""Of the simulation. Most runs end well within it, and each comparison uses the interval that was reached."""
WIDTHS = 2.5  # of the 95% half-width: five standard errors, since there are many comparisons
MODELLING = 3  # times the error that an approximation expects
AGREEING = ("agrees", "both unstable")
MOST_SECONDS = 20  # of CPU, for one model; the first also compiles the simulator


def write_gallery(folder: Path) -> None:
    from line_solver import gallery
    from line_solver.api.io.jmt_io import qn2jsimg
    from line_solver.io.linemodel_io import save_model

    for name, build in vars(gallery).items():
        if name.startswith("gallery_"):
            stem = folder / name.removeprefix("gallery_")
            try:
                with contextlib.redirect_stdout(io.StringIO()):
                    model = build()
                    model = model[0] if isinstance(model, tuple) else model
                    save_model(model, f"{stem}.json")
                    qn2jsimg(model, f"{stem}.jsimg")
            except (FileNotFoundError, AttributeError) as error:
                print(f"{stem.name}: LINE does not write both files: {error}")


def has_heavy_tail(network: sj.Network) -> bool:
    """Without a fourth moment of service, the mean number of jobs has no confidence interval."""
    stops = [(station, c) for name, station in network.queues.items() for c in network.routing.visitors[name]]
    services = (station.service_of(job_class) for station, job_class in stops)
    return any(isinstance(service, sj.Law) and service.moment(4) == math.inf for service in services)


def answer(network: sj.Network, **keywords) -> sj.Result | None:
    try:
        return sj.solve(network, **keywords)
    except sj.UnstableError:
        return None


def value(result: sj.Result, place: tuple[str | None, str | None], metric: str) -> float:
    found = getattr(result.of(*place), metric)
    return float(found.mean() if metric == "jobs" else found)


def compared(network: sj.Network) -> tuple[str, str]:
    """At every station and class, and for the whole network."""
    is_heavy = has_heavy_tail(network)
    length = {"settings": {"jobs": 2_000_000}} if is_heavy else {"tol": TOL}
    result, simulated = answer(network), answer(network, method="simulate", **length)
    if result is None or simulated is None:
        if result is simulated:
            return "both unstable", ""
        return "differs", f"only {'the simulation' if result else 'the default method'} finds it unstable"
    gaps = []
    for place, half_widths in simulated.details["half_widths"].items():
        for metric in ("throughput", "utilization", *["jobs"] * (not is_heavy)):
            ours, seen = value(result, place, metric), value(simulated, place, metric)
            allowed = WIDTHS * half_widths[metric] + (MODELLING * result.error + 1e-6) * seen
            gaps.append((not abs(ours - seen) <= allowed, abs(ours - seen) / (seen or 1), f"{metric} at {place}"))
    differs, gap, where = max(gaps)
    claim = "exact" if result.exact else f"expects {result.error:.1%}"
    return "differs" if differs else "agrees", f"{result.method}, {claim}; {gap:.1%} off in {where}"


@cache
def compared_in_time(network: sj.Network) -> tuple[str, str]:
    try:
        with cpu_limit(MOST_SECONDS):
            return compared(network)
    except Exception as error:  # one crash must not hide the other models
        return "fails", f"{type(error).__name__}: {str(error).splitlines()[0]}"
    except OutOfTime:
        return "fails", f"takes over {MOST_SECONDS} s"


def outcome_of(file: Path) -> tuple[str, str]:
    try:
        network = sj.load(file)
    except sj.ModelError as error:
        return "not loaded", str(error).splitlines()[0]
    return compared_in_time(network)


def check(folder: Path) -> bool:
    tally: Counter[tuple[str, str]] = Counter()
    for file in sorted([*folder.glob("*.json"), *folder.glob("*.jsimg")]):
        start = time.process_time()
        outcome, detail = outcome_of(file)
        tally[file.suffix, outcome] += 1
        print(f"{file.name:30} {outcome:14} {time.process_time() - start:5.1f} s  {detail}", flush=True)
    print(", ".join(f"{suffix} {outcome}: {count}" for (suffix, outcome), count in sorted(tally.items())))
    return bool(tally) and all(outcome in (*AGREEING, "not loaded") for _, outcome in tally)


def main() -> bool:
    if len(sys.argv) > 1:
        return check(Path(sys.argv[1]))
    with tempfile.TemporaryDirectory() as folder:
        write_gallery(Path(folder))
        return check(Path(folder))


if __name__ == "__main__":
    sys.exit(not main())
