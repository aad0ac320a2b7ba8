"""Fits the correction of `dec.spectral` to simulations, and rewrites its weights. It needs the `autograd` package.

The networks have seeds of their own, so `network_accuracy.py` judges the result on networks that the fit never saw.
"""

import argparse
import math
from typing import NamedTuple

import autograd
import autograd.numpy as anp
import numpy as np
from autograd.extend import defvjp, primitive
from random_networks import USUAL, Style, open_network, simulated

import sojourn as sj
from sojourn_decomposition import correction
from sojourn_decomposition.answers import Answer
from sojourn_decomposition.layout import Layout, Traffic
from sojourn_decomposition.spectral import uncorrected
from sojourn_decomposition.traits import Traits

FIRST_SEED, VISITS = 100_000, 250_000
WIDTH, BATCH = 32, 40

ramp = primitive(correction.ramp)
defvjp(ramp, lambda value, x: lambda slope: slope * value / (2 * value - x))


class Sample(NamedTuple):
    """The traits of one or more networks, and by stop the jobs at work, those delayed before correction, and all."""

    traits: Traits
    work: np.ndarray
    delayed: np.ndarray
    jobs: np.ndarray
    disagreements: np.ndarray


def training_network(seed):
    """Some have wider loads. After the first 3,000, each leans to a few kinds of law and to a band of loads."""
    if seed < FIRST_SEED + 3000:
        return open_network(seed, USUAL if seed % 5 else Style(loads=(0.1, 0.95)))
    rng = np.random.default_rng([seed, 1])
    loads, laws = (rng.uniform(0.25, 0.65), rng.uniform(0.7, 0.92)), rng.dirichlet(2.5 * np.array(USUAL.laws))
    return open_network(seed, Style(loads, laws, rng.choice([40, 120]), rng.random() < 0.3))


def sample(seed):
    model = training_network(seed)
    truth, layout = np.array(simulated(model, VISITS, seed)["jobs"]), Layout(sj.from_dict(model))
    passing = np.ones(len(layout.stops))
    traffic = Traffic(layout, layout.open_rates(passing), passing)
    feeds, traits, estimates = uncorrected(traffic)
    feeds = [feed._replace(estimate=estimate) for feed, estimate in zip(feeds, estimates.tolist(), strict=True)]
    answers = list(Answer.to_all(traffic, dict(enumerate(feeds))).values())
    delays = np.concatenate([answer.delay for answer in answers])
    apart = np.array([feed.disagreement(answer.wait) for feed, answer in zip(feeds, answers, strict=True)])
    jobs = [truth[list(model["stations"]).index(name), list(model["classes"]).index(c)] for name, c in layout.stops]
    return Sample(traits, traffic.rates * layout.laws[:, 0], traffic.rates * delays, np.array(jobs), apart)


def joined(samples):
    """Many networks as one, in single precision."""
    starts, width = (
        np.cumsum([0, *(len(s.traits.desks) for s in samples[:-1])]),
        max(s.traits.shares.shape[1] for s in samples),
    )

    def padded(array):
        return np.pad(array, [(0, 0), (0, width - array.shape[1]), (0, 0)][: array.ndim])

    parts = [
        t._replace(
            neighbours=padded(t.neighbours) + start,
            shares=padded(t.shares),
            edges=padded(t.edges),
            desk_of=t.desk_of + start,
        )
        for (t, *_), start in zip(samples, starts, strict=True)
    ]
    columns = [np.concatenate(column) for column in (*zip(*parts, strict=True), *list(zip(*samples, strict=True))[1:])]
    columns = [column.astype(np.float32) if column.dtype == float else column for column in columns]
    return Sample(Traits(*columns[:-4]), *columns[-4:])


def ranges(traits):
    found = {}
    for name, rows in (("desks", traits.desks), ("edges", traits.edges[traits.shares > 0]), ("stops", traits.stops)):
        low, high = np.quantile(rows, [0.0005, 0.9995], axis=0)
        found[f"{name}_range"] = np.array([low, high, rows.mean(axis=0), rows.std(axis=0) + 1e-3], dtype=np.float32)
    return found


def first_weights(rng, traits):
    square = ("sender", "receiver", "own", "heard", "hop", "last")
    shapes = dict.fromkeys(square, (WIDTH, WIDTH)) | {
        "context": (WIDTH, WIDTH // 2),
        "out": (WIDTH,),
        "trust": (WIDTH,),
    }
    shapes |= {"desk": (traits.desks.shape[1], WIDTH), "edge": (traits.edges.shape[2], WIDTH)}
    shapes |= {"stop": (traits.stops.shape[1], WIDTH // 2), "class_out": (WIDTH // 2,)}
    weights = {name: rng.normal(size=shape) / math.sqrt(shape[0]) for name, shape in shapes.items()}
    weights |= {name: weights[name] * 0.1 for name in ("hop", "out", "class_out", "trust")}
    weights |= {f"{name}_bias": np.zeros(WIDTH) for name in ("desk", "edge", "hop", "last")}
    return {name: value.astype(np.float32) for name, value in weights.items()}


def errors(weights, batch):
    """The logarithmic errors by desk and by stop."""
    logs, trust = correction.outputs(weights, batch.traits, ramp)
    jobs = batch.work + batch.delayed * anp.exp(logs + (trust * batch.disagreements)[batch.traits.desk_of])
    members = (batch.traits.desk_of == np.arange(len(batch.traits.desks))[:, None]).astype(np.float32)
    return anp.log(members @ jobs / (members @ batch.jobs)), anp.log(jobs / batch.jobs)


def loss(weights, batch):
    """Quadratic within the simulations' noise, and linear beyond."""
    by_desk, by_stop = errors(weights, batch)
    return ((by_desk**2 + 0.04**2) ** 0.5).mean() + (batch.traits.others * (by_stop**2 + 0.04**2) ** 0.5).mean()


def batches(samples, scales):
    ordered = sorted(samples, key=lambda s: s.traits.shares.shape[1])  # so that few edges are padding
    whole = [joined(ordered[start : start + BATCH]) for start in range(0, len(ordered), BATCH)]
    return [batch._replace(traits=correction.standardised(scales, batch.traits)) for batch in whole]


def fit(samples, held_out, epochs, rate=8e-3, decay=0.12):
    """Adam with decoupled weight decay and a cosine schedule."""
    rng, gradient = np.random.default_rng(0), autograd.grad(loss)
    scales = ranges(everything := joined(samples).traits)
    weights, checks = first_weights(rng, everything), batches(held_out, scales)
    means, squares, step = dict.fromkeys(weights, 0.0), dict.fromkeys(weights, 0.0), 0
    for epoch in range(epochs):
        if epoch % 10 == 0:
            training = batches([samples[index] for index in rng.permutation(len(samples))], scales)
        for index in rng.permutation(len(training)):
            step += 1
            pace = rate * min(step / 200, 1) * (1 + math.cos(math.pi * step / (epochs * len(training)))) / 2
            for name, slope in gradient(weights, training[index]).items():
                means[name], squares[name] = 0.9 * means[name] + 0.1 * slope, 0.99 * squares[name] + 0.01 * slope**2
                move = means[name] / (np.sqrt(squares[name] / (1 - 0.99**step)) + 1e-8) + decay * weights[name]
                weights[name] = (weights[name] - pace * move).astype(np.float32)
        if (epoch + 1) % 20 == 0:
            seen, unseen = (abs(np.concatenate([errors(weights, b)[0] for b in part])) for part in (training, checks))
            within = f"{(unseen < 0.1).mean():.1%} within 10%"
            print(f"epoch {epoch + 1}: error {seen.mean():.2%} fitted; {unseen.mean():.2%} held out, {within}")
    return weights | scales


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", type=int, default=4350)
    parser.add_argument("--epochs", type=int, default=70)
    arguments = parser.parse_args()
    samples = [sample(FIRST_SEED + index) for index in range(arguments.networks)]
    np.savez_compressed(correction.WEIGHTS, **fit(samples[200:], samples[:200], arguments.epochs))


if __name__ == "__main__":
    main()
