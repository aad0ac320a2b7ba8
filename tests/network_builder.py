"""Networks written in a line or two."""

from itertools import pairwise

import sojourn as sj


def exp(mean):
    return sj.Exponential(mean=mean)


def route(job_class, source, target, probability=1, becomes=None):
    return sj.Route(job_class, source, target, probability, becomes)


def path(job_class, *stations):
    return [route(job_class, source, target) for source, target in pairwise(stations)]


def ring(population, **stations):
    names = list(stations)
    classes = {"job": {"entry": names[0], "population": population}}
    return sj.Network(classes, stations, path("job", *names, names[0]))


def line(arrival, **stations):
    names = list(stations)
    return sj.Network({"job": {"entry": names[0], "arrival": arrival}}, stations, path("job", *names))
