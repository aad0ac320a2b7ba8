"""The error in each station's mean jobs on random networks, for our methods and for LINE's, against simulation.

Simulated values and LINE's are kept in the temporary folder, so only the first run is slow.
"""

import argparse
import contextlib
import io
import warnings

import numpy as np
from cpu_limit import OutOfTime, cpu_limit
from random_networks import cached, closed_network, open_network, simulated, two_exponentials

import sojourn as sj

OURS = (None, "dec.mmap", "mna", "dec.source", "dec.poisson")
PEERS = {"open": ("MAM default", "MVA qna"), "closed": ("MVA default",)}
VISITS = {"open": 4_000_000, "closed": 200_000}


def with_phases(data):
    """The model with an Erlang or hyperexponential law of the same mean and variance for each law without phases.

    Most of LINE's methods fail on such laws, and the others replace them too.
    """
    if not isinstance(data, dict):
        return data
    if data.get("kind") not in ("deterministic", "uniform", "gamma", "lognormal"):
        return {key: with_phases(value) for key, value in data.items()}
    law = sj.Queue(sj.Poisson(1), data).service
    if law.scv > 1:
        return two_exponentials(law.mean, law.scv)
    return {"kind": "erlang", "phases": round(1 / max(law.scv, 0.1)), "mean": law.mean}


def peer_jobs(model, peer, seconds):
    """None where LINE refuses, fails or takes more CPU time than this. In its favour, absurd values are left out."""
    from line_networks import mean_jobs

    try:
        with (
            cpu_limit(seconds),
            warnings.catch_warnings(),
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            warnings.simplefilter("ignore")
            jobs = mean_jobs(with_phases(model), *peer.split())
    except (Exception, OutOfTime):
        return None
    return [value if 0 < value < 1e4 else np.nan for value in jobs] if len(jobs) == len(model["stations"]) else None


def our_jobs(model, method):
    result = sj.solve(sj.from_dict(model), method=method)
    return [result.of(name).jobs.mean() for name in model["stations"]]


def structures(model):
    """For each station, the groups of the breakdown that it belongs to."""
    network = sj.from_dict(model)
    names, rates = list(network.stations), network.offered_rates()
    links = np.zeros((len(names), len(names)))
    for route in network.routes:
        links[names.index(route.source), names.index(route.target)] = 1
    returns = (links @ np.linalg.matrix_power(np.eye(len(names)) + links, len(names))).diagonal()
    for row, (name, station) in enumerate(network.queues.items()):
        classes = network.routing.visitors[name]
        laws = [station.service_of(job_class) for job_class in classes]
        groups = {
            "several servers": station.servers > 1,
            "processor sharing": station.discipline == "ps",
            "several classes": len(classes) > 1,
            "scv below 0.3": max(law.scv for law in laws) < 0.3,
            "scv above 4": max(law.scv for law in laws) > 4,
        }
        if rates:
            load = sum(rates[name, c] * law.mean for c, law in zip(classes, laws, strict=True)) / station.servers
            groups |= {
                "fed by sources alone": not links[:, row].any(),
                "fed by one station": links[:, row].sum() == 1,
                "fed by several": links[:, row].sum() > 1,
                "in a feedback loop": returns[row] > 0,
                "load below 0.5": load < 0.5,
                "load above 0.8": load > 0.8 and station.discipline != "delay",
            }
        yield groups


def errors(found, truths):
    """Relative errors by station over all networks; NaN where there is no answer."""
    pairs = zip(found, truths, strict=True)
    return np.concatenate([abs(np.array(jobs or [np.nan] * len(truth)) / truth - 1) for jobs, truth in pairs])


def report(found, truths, groups):
    table = {name: errors(jobs, truths) for name, jobs in found.items()}
    default = next(iter(table.values()))
    print(
        "| method | stations answered | mean error | median | within 10% | worst | the default on the same |\n"
        + "|---" * 7
        + "|"
    )
    for name, off in table.items():
        if (solved := ~np.isnan(off)).any():
            off = off[solved]
            cells = off.mean(), np.median(off), (off <= 0.1).mean(), off.max(), default[solved].mean()
            print(f"| {name} | {len(off)} | {' | '.join(f'{cell:.1%}' for cell in cells)} |")
    print("\n| stations | count | the default's mean error | within 10% |\n" + "|---" * 4 + "|")
    for group in groups[0]:
        if len(off := default[[station[group] for station in groups]]):
            print(f"| {group} | {len(off)} | {off.mean():.1%} | {(off <= 0.1).mean():.1%} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kind", choices=list(PEERS), default="open")
    parser.add_argument("--networks", type=int, default=100)
    parser.add_argument("--methods", nargs="*", help="ours, in place of the default and the named decompositions")
    parser.add_argument(
        "--peer-seconds", type=float, default=2, help="LINE's CPU time for one network; 0 leaves it out"
    )
    parser.add_argument("--peers", nargs="*", help="LINE's solvers and methods, such as 'MAM dec.mmap'")
    arguments = parser.parse_args()
    kind, seconds = arguments.kind, arguments.peer_seconds
    seeds = range(arguments.networks)
    models = [(open_network if kind == "open" else closed_network)(seed) for seed in seeds]
    runs = [simulated(model, VISITS[kind], seed) for seed, model in zip(seeds, models, strict=True)]
    noise = np.concatenate([run["error"] for run in runs])
    print(
        f"{len(runs)} {kind} networks, {len(noise)} stations; the simulations' standard error is {noise.mean():.2%}\n"
    )
    found = {method or "default": [our_jobs(model, method) for model in models] for method in arguments.methods or OURS}
    for peer in (arguments.peers or PEERS[kind]) if seconds else ():
        found[f"LINE {peer}"] = [
            cached(f"line-{peer}-{seconds:g}", model, lambda model=model, peer=peer: peer_jobs(model, peer, seconds))
            for model in models
        ]
    report(found, [np.sum(run["jobs"], axis=1) for run in runs], [g for model in models for g in structures(model)])


if __name__ == "__main__":
    main()
