"""Confidence intervals for ratios of sums, from batches that may be correlated."""

import numpy as np

from sojourn.numerics.arith import Matrix, Vector

_WINDOWS = 32
NORMAL = 1.959964


def _spread(residuals: Matrix, window: int) -> Vector:
    """The variance that one batch adds to a long sum, from overlapping windows (Meketon and Schmeiser)."""
    count = len(residuals)
    running = np.cumsum(np.concatenate([np.zeros_like(residuals[:1]), residuals]), axis=0)
    return ((running[window:] - running[:-window]) ** 2).mean(axis=0) / window * count / (count - window)


def _long_run_spread(residuals: Matrix) -> Vector:
    """Correlation makes a window miss a part that falls as 1 / its length; two lengths show how large that is."""
    window = max(len(residuals) // _WINDOWS, 1)
    spread = _spread(residuals, window)
    return np.maximum(spread, 2 * spread - _spread(residuals, window // 2)) if window > 1 else spread


def _student(freedom: float) -> float:
    """The 97.5% point of Student's law, by its expansion around the normal one."""
    z = NORMAL
    return z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)


class Ratio:
    """Σ tops / Σ bottoms, by column. Rows are batches in order of time. A column without data is nan."""

    def __init__(self, tops: Matrix, bottoms: Matrix) -> None:
        self._tops, self._bottoms = tops, bottoms
        total = bottoms.sum(axis=0)
        self._total = np.where(total > 0, total, np.nan)
        self.value = tops.sum(axis=0) / self._total
        self._residuals = tops - self.value * bottoms

    def half_width(self) -> Vector:
        """Of the 95% interval."""
        count = len(self._residuals)
        if count < 8:
            return self.value * 0 + np.inf
        return _student(min(count - 1, _WINDOWS)) * np.sqrt(_long_run_spread(self._residuals) * count) / self._total

    def relative_half_width(self) -> Vector:
        """Infinite where nothing was seen."""
        is_seen = self.value > 0
        return np.where(is_seen, self.half_width() / np.where(is_seen, self.value, 1), np.inf)

    def correlation(self) -> Vector:
        """Between successive batches; 0 where they differ only by rounding."""
        residuals = self._residuals
        noise = 1e-14 * (self._tops**2).sum(axis=0) + np.finfo(float).tiny
        return (residuals[1:] * residuals[:-1]).sum(axis=0) / ((residuals**2).sum(axis=0) + noise)

    def starts_off(self, matters: float) -> Vector:
        """Whether the first eighth is far out of line with the second half, and moves the value by `matters` of it."""
        count = len(self._residuals)
        late, early = Ratio(self._tops[count // 2 :], self._bottoms[count // 2 :]), count // 8
        excess = abs((self._tops[:early] - late.value * self._bottoms[:early]).sum(axis=0))
        chance = np.sqrt(_long_run_spread(late._residuals) * early * 1.25)
        return (excess > 5 * chance) & (excess > matters * self.value * self._total)
