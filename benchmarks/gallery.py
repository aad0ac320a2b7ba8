"""Loads every model of line_solver.gallery in both formats, and compares the default answer with the simulator's."""

import contextlib
import io
import tempfile
from collections import Counter
from pathlib import Path

from line_solver import gallery
from line_solver.api.io.jmt_io import qn2jsimg
from line_solver.io.linemodel_io import save_model

import sojourn as sj


def written(build, folder: Path) -> list[Path]:
    """The files that LINE manages to write for one of its models."""
    with contextlib.suppress(FileNotFoundError, AttributeError), contextlib.redirect_stdout(io.StringIO()):
        model = build()
        model = model[0] if isinstance(model, tuple) else model
        save_model(model, str(folder / "model.json"))
        qn2jsimg(model, str(folder / "model.jsimg"))
    return sorted(folder.iterdir(), reverse=True)


def compared(network: sj.Network) -> tuple[str, str]:
    result = sj.solve(network)
    # Throughput settles even where a heavy tail keeps the mean number of jobs from doing so.
    is_heavy = any(law.moment(4) == float("inf") for law in laws(network))
    simulated = sj.solve(network, method="simulate", tol=0.3 if is_heavy else 0.01)
    read = (lambda place: place.utilization) if is_heavy else (lambda place: place.jobs.mean())
    gap = max(abs(read(result.of(name)) / read(simulated.of(name)) - 1) for name in network.station_names)
    allowed = 0.025 + 3 * result.error
    return (
        "agrees" if gap <= allowed else "differs",
        f"{result.method}, {'exact' if result.exact else 'approximate'}, {gap:.1%} from the simulation",
    )


def laws(network: sj.Network) -> list[sj.Law]:
    services = (
        station.service_of(c) for name, station in network.queues.items() for c in network.routing.visitors[name]
    )
    return [service for service in services if isinstance(service, sj.Law)]


def main() -> None:
    tally: Counter[str] = Counter()
    for name, build in vars(gallery).items():
        if not name.startswith("gallery_"):
            continue
        with tempfile.TemporaryDirectory() as folder:
            seen: dict[sj.Network, tuple[str, str]] = {}
            for file in written(build, Path(folder)):
                try:
                    network = sj.load(file)
                    outcome, detail = seen[network] = seen.get(network) or compared(network)
                except sj.SojournError as error:
                    outcome, detail = type(error).__name__, str(error).splitlines()[0]
                tally[f"{file.suffix} {outcome}"] += 1
                print(f"{name[8:] + file.suffix:30} {outcome:14} {detail}", flush=True)
    print(", ".join(f"{label}: {count}" for label, count in sorted(tally.items())))


if __name__ == "__main__":
    main()
