"""Writes the models in files/ with LINE: uv run --group peers python tests/foreign/write_files.py"""

from pathlib import Path

import line_solver as line
import numpy as np
from line_solver import Exp, SchedStrategy
from line_solver.api.io.jmt_io import qn2jsimg
from line_solver.io.linemodel_io import save_model

FILES = Path(__file__).parent / "files"


def write(model, jsimg=True):
    save_model(model, str(FILES / f"{model.name}.json"))
    if jsimg:
        qn2jsimg(model, str(FILES / f"{model.name}.jsimg"))


def station(name, change, scheduling=SchedStrategy.FCFS, second=False, jsimg=True):
    """Poisson arrivals at rate 0.5 to a server of rate 1, and perhaps a second class of higher priority."""
    model = line.Network(name)
    source, queue, sink = line.Source(model, "in"), line.Queue(model, "q", scheduling), line.Sink(model, "out")
    classes = [line.OpenClass(model, "a", int(second)), *([line.OpenClass(model, "b", 0)] if second else [])]
    for job_class, arrival, service in zip(classes, (0.5, 0.2), (1, 2), strict=False):
        source.set_arrival(job_class, Exp(arrival))
        queue.set_service(job_class, Exp(service))
    change(source, queue, classes[0])
    link(model, [(c, a, b, 1) for c in classes for a, b in ((source, queue), (queue, sink))])
    write(model, jsimg)


def link(model, routes):
    matrix = model.init_routing_matrix()
    for job_class, source, target, probability in routes:
        matrix.set(job_class, job_class, source, target, probability)
    model.link(matrix)


def round_robin():
    model = line.Network("round_robin")
    source, router, sink = line.Source(model, "in"), line.Router(model, "lb"), line.Sink(model, "out")
    x, y = line.Queue(model, "x", SchedStrategy.FCFS), line.Queue(model, "y", SchedStrategy.PS)
    job_class = line.OpenClass(model, "a")
    source.set_arrival(job_class, Exp(1))
    x.set_service(job_class, Exp(1))
    y.set_service(job_class, Exp(2))
    for pair in ((source, router), (router, x), (router, y), (x, sink), (y, sink)):
        model.add_link(*pair)
    router.set_routing(job_class, line.RoutingStrategy.RROBIN)
    write(model)


def split_and_switch():
    model = line.Network("split_and_switch")
    source, sink = line.Source(model, "in"), line.Sink(model, "out")
    x, y = line.Queue(model, "x", SchedStrategy.PS), line.Queue(model, "y", SchedStrategy.PS)
    a, b = line.OpenClass(model, "a"), line.OpenClass(model, "b")
    switch = line.ClassSwitch(model, "switch", np.array([[0.25, 0.75], [0, 1]]))
    source.set_arrival(a, Exp(1))
    for queue in (x, y):
        queue.set_service(a, Exp(2))
        queue.set_service(b, Exp(3))
    hops = ((source, x, 0.4), (source, y, 0.6), (x, switch, 1), (switch, y, 1), (y, sink, 1))
    link(model, [(job_class, *hop) for job_class in (a, b) for hop in hops])
    write(model)


def closed_fork():
    model = line.Network("closed_fork")
    think, fork = line.Delay(model, "think"), line.Fork(model, "fork")
    join = line.Join(model, "join", fork)
    x, y = line.Queue(model, "x", SchedStrategy.FCFS), line.Queue(model, "y", SchedStrategy.FCFS)
    job_class = line.ClosedClass(model, "a", 1, think)
    for queue, rate in ((think, 0.5), (x, 1), (y, 2)):
        queue.set_service(job_class, Exp(rate))
    hops = ((think, fork), (fork, x), (fork, y), (x, join), (y, join), (join, think))
    link(model, [(job_class, *hop, 1) for hop in hops])
    write(model)


def both(arrival, service):
    return lambda source, queue, job_class: (
        source.set_arrival(job_class, arrival),
        queue.set_service(job_class, service),
    )


station("laws", both(line.Coxian([1, 0.5], [0.25, 1]), line.Lognormal(-0.5, 0.7)))
station("more_laws", both(line.HyperExp(0.25, 1, 0.2), line.Erlang(4, 2)))
station("modulated", both(line.MMPP2(0.2, 1, 0.1, 0.3), line.Weibull(1.5, 0.7)), jsimg=False)
station("patience", lambda _, queue, c: (queue.set_patience(c, Exp(0.3)), queue.set_number_of_servers(2)))
station("buffer", lambda _, queue, c: queue.set_capacity(3))
station("priority", lambda *_: None, SchedStrategy.HOL, second=True)
station("lcfs", lambda *_: None, SchedStrategy.LCFS)
# LINE leaves these features out of the JMT file.
station("retrial", lambda _, queue, c: (queue.set_capacity(1), queue.set_retrial(c, Exp(0.3), -1)), jsimg=False)
station("speeds", lambda _, queue, c: queue.set_load_dependence(np.array([1, 1.5, 1.8])), jsimg=False)
station("preemptive", lambda *_: None, SchedStrategy.FCFSPRPRIO, second=True, jsimg=False)
station("class_capacity", lambda _, queue, c: queue.set_class_capacity(c, 3), second=True, jsimg=False)
round_robin()
split_and_switch()
closed_fork()
