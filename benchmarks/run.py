"""Times Sojourn beside its peers and prints the ratios: run.py [--size small|large|variant] [MODULE ...]"""

import argparse
import importlib
import statistics
from pathlib import Path

import numpy as np
from harness import Workload, timed
from threadpoolctl import threadpool_limits


def compare(workload: Workload, budget: float) -> tuple[float, str]:
    """The ratio to the fastest peer that agrees, or to the fastest of all if none does, and the table's row."""
    ours = timed(workload.ours, budget)
    peers = []
    for name, job in workload.peers.items():
        theirs = timed(job, budget)
        gap = float(np.max(abs(theirs.values - ours.values) / np.maximum(abs(ours.values), 1e-300)))
        peers.append((not gap <= workload.rtol, theirs.seconds, name, gap))
    differs, seconds, name, gap = min(peers)
    others = "".join(f"; {other} differs by {off:.0e}" for wrong, _, other, off in peers if wrong and other != name)
    agreement = f"{'differs by ' if differs else ''}{gap:.0e}{others}"
    ratio = seconds / ours.seconds
    times = f"{1000 * seconds:.4g} | {1000 * ours.seconds:.3g} | {ratio:.1f}x"
    return ratio, f"| {workload.family} | {workload.size} | {workload.model} | {name} | {times} | {agreement} |"


def main() -> None:
    modules = sorted(file.stem for file in (Path(__file__).parent / "workloads").glob("[!_]*.py"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", metavar="MODULE", help=f"any of: {', '.join(modules)}")
    parser.add_argument("--size", choices=["small", "large", "variant"])
    parser.add_argument("--budget", type=float, default=0.4, help="CPU seconds to spend on each timing")
    parser.add_argument("--threads", type=int, default=1, help="BLAS threads, on both sides")
    arguments = parser.parse_args()
    print("| family | size | model | fastest peer | peer, ms | Sojourn, ms | ratio | agreement |\n" + "|---" * 8 + "|")
    ratios: dict[str, list[float]] = {}
    for module in arguments.modules or modules:
        for workload in importlib.import_module(f"workloads.{module}").WORKLOADS:
            if arguments.size in (None, workload.size):
                with threadpool_limits(arguments.threads):
                    ratio, row = compare(workload, arguments.budget)
                ratios.setdefault(workload.size, []).append(ratio)
                print(row, flush=True)
    print()
    for size, found in ratios.items():
        print(f"{size}: least {min(found):.1f}x, geometric mean {statistics.geometric_mean(found):.1f}x")


if __name__ == "__main__":
    main()
