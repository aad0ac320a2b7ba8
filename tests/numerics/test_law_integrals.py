import mpmath
import numpy as np
import pytest
from scipy import integrate, linalg, stats

import sojourn as sj
from sojourn.model.base import law as as_law
from sojourn.numerics.arith import DOUBLE, arithmetic
from sojourn.numerics.law_integrals import mixed_poisson, oscillation, rule_integral
from sojourn.numerics.linalg import norm
from sojourn.numerics.quadrature import UNDERFLOW, light_tail_rate, quadrature
from sojourn.numerics.transforms import spectrum

LAWS = [
    sj.Uniform(0.5, 2),
    sj.Gamma(0.3, 2),
    sj.Gamma(400.5, 0.002),
    sj.Weibull(0.5, 0.4),
    sj.Weibull(1.2, 1),
    sj.Weibull(6, 1),
    sj.Pareto(1.2, 0.3),
    sj.Pareto(30, 1),
    sj.Lognormal(-1, 1.5),
    sj.Lognormal(0, 0.03),
    sj.Coxian([5, 1, 0.3], [0.7, 0.2]),
    sj.PhaseType([1, 0, 0], [[-3, 3, 0], [0, -3, 3], [1.5, 0, -3]]),
    stats.triang(0.3, loc=0.2),
    stats.invgauss(0.8),
    stats.fisk(2.5),
    stats.beta(0.5, 2),
]


def matrix_integral(time, generator):
    angle = oscillation(np.linalg.eigvals(generator.astype(float)))
    return rule_integral(quadrature(time, norm(generator), angle=angle), generator, time.arith)


def expectation(time, function):
    below = np.array([1e-6, 1e-3, 0.1, 0.3, 0.6, 0.9, 0.99, 1 - 1e-4, 1 - 1e-7, 1 - 1e-10, 1 - 1e-13])
    edges = np.append(time.quantile(below, np.maximum(1 - below, 1e-15)), time.lower)
    edges = np.unique(np.minimum(np.concatenate([edges, np.geomspace(edges[0] * 1e-20, edges.max(), 400)]), 3e3))
    x, w = np.polynomial.legendre.leggauss(40)
    half = np.diff(edges)[:, None] / 2
    nodes = (edges[:-1, None] + half * (1 + x)).ravel()
    return function(nodes) @ ((half * w).ravel() * time.pdf(nodes))


@pytest.mark.parametrize("law", LAWS, ids=lambda law: str(law).split(" at 0x")[0])
def test_transforms_match_plain_quadrature(law):
    time = as_law(law).variable()
    s = np.concatenate([0.05 + 0.21j * np.arange(20), [0.02, 30, 2 - 9j]])
    found = spectrum(time, s)
    np.testing.assert_allclose(found.value, expectation(time, lambda x: np.exp(-s[:, None] * x)), atol=1e-11)
    np.testing.assert_allclose(spectrum(time, s[:20]).value, found.value[:20], atol=1e-14)
    np.testing.assert_allclose(found.tail, (1 - found.value) / s, rtol=1e-11)
    np.testing.assert_allclose(found.excess, (time.moment(1) - found.tail) / s, rtol=1e-9)


@pytest.mark.parametrize("law", LAWS, ids=lambda law: str(law).split(" at 0x")[0])
def test_matrix_integrals_and_poisson_weights_match_the_transform(law):
    time = as_law(law).variable()
    generator = np.array([[-40, 40, 0, 0], [0, -1, 1, 0], [0, 0, -1, 1], [1, 0, 0, -1.0]])
    values, vectors = linalg.eig(generator)
    zero = abs(values) < 1e-9
    scalars = np.where(zero, 1, spectrum(time, np.where(zero, 1, -values)).value)
    np.testing.assert_allclose(
        matrix_integral(time, generator), (vectors * scalars @ linalg.inv(vectors)).real, atol=1e-12
    )
    weights = mixed_poisson(quadrature(time, 3.0, steps=60, depth=UNDERFLOW), 3.0, 60, time.arith)
    expected = expectation(time, lambda x: stats.poisson.pmf(np.arange(60)[:, None], 3 * x))
    np.testing.assert_allclose(weights, expected, rtol=1e-8, atol=1e-11)


@pytest.mark.parametrize("law", [*LAWS[:6], *LAWS[7:12], sj.Hyperexponential([0.5, 0.5], [1e6, 1])], ids=str)
@pytest.mark.parametrize("unit", [1e-9, 1e-4, 1e6])
def test_a_rule_for_slow_rates_keeps_the_moments_in_any_unit(law, unit):
    law = law.scaled(unit)
    nodes, weights = quadrature(law.variable(), 1e-4 / law.mean)
    assert [weights @ nodes, weights @ nodes**2] == pytest.approx([law.moment(1), law.moment(2)], rel=1e-12, abs=0)


@pytest.mark.parametrize("shape", [1.05, 2, 5])
def test_a_light_weibull_tail_reaches_into_the_left_half_plane(shape):
    time = sj.Weibull(shape, 1).variable()
    s = complex(-0.9 * light_tail_rate(time), 0.3)
    expected = integrate.quad(
        lambda x: shape * x ** (shape - 1) * np.exp(-s * x - x**shape),
        0,
        1e3 ** (1 / shape),
        complex_func=True,
        limit=500,
        epsrel=1e-11,
    )
    assert spectrum(time, np.array([s])).value[0] == pytest.approx(expected[0], rel=1e-9)


def test_many_atoms_at_scattered_points():
    rng = np.random.default_rng(1)
    samples, s = rng.lognormal(size=3000), rng.random(50) * 4 + 5j * rng.normal(size=50)
    found = spectrum(sj.Empirical(samples).variable(), s)
    np.testing.assert_allclose(found.value, np.exp(-s[:, None] * samples).mean(axis=1), atol=1e-14)


def test_the_pareto_transform_at_forty_digits():
    arith = arithmetic("real:40")
    with arith.active(), mpmath.workdps(50):
        time = sj.Pareto(2.5, 1).variable(arith)
        found = spectrum(time, arith.complex(arith.array([0.5]), arith.array([30]))).value[0]
        assert abs(mpmath.mpf(str(found.real)) - (2.5 * mpmath.expint(3.5, 0.5 + 30j)).real) < 1e-45
        assert (
            abs(mpmath.mpf(str(matrix_integral(time, arith.array([[-2]]))[0, 0])) - 2.5 * mpmath.expint(3.5, 2)) < 1e-45
        )


@pytest.mark.parametrize("shape", [1.2, 3, 40])
def test_the_pareto_transform_on_both_sides_of_its_asymptotic_range(shape):
    s = np.outer([1, 1j, 0.05 + 1j], np.geomspace(5, 5000, 15)).reshape(-1)
    with mpmath.workdps(40):
        expected = [complex(shape * mpmath.expint(shape + 1, point)) for point in s[s.real < 600]]
    found = spectrum(sj.Pareto(shape, 1).variable(DOUBLE), s[s.real < 600]).value
    np.testing.assert_allclose(found, expected, rtol=1e-13)
