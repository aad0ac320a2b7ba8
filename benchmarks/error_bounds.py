"""How often `result.error` bounds the true error on hard models, against 50 digits: error_bounds.py [COUNT]"""

import sys
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

import sojourn as sj


def measured(seed: int) -> tuple[str, float, float]:
    """The family, and the reported and the true error; both are nan for a refusal."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from hard_models import FAMILIES, hard_model, reported_and_true_error

    try:
        return FAMILIES[seed % len(FAMILIES)], *reported_and_true_error(hard_model(seed))
    except (sj.AccuracyError, sj.NoMethodError):
        return FAMILIES[seed % len(FAMILIES)], np.nan, np.nan


def main(count: int = 1000) -> None:
    rows = Parallel(-1)(delayed(measured)(seed) for seed in range(count))
    print("| family | models | refused | bounded | median of reported / true | worst true error |\n" + "|---" * 6 + "|")
    for family in [*dict.fromkeys(row[0] for row in rows), "all"]:
        reported, true = np.array([row[1:] for row in rows if family in ("all", row[0])]).T
        answered = ~np.isnan(true)
        ratios = reported[answered] / np.maximum(true[answered], 2.0**-53)
        figures = f"{(ratios >= 1).sum()} | {np.median(ratios):.0f} | {true[answered].max():.0e}"
        print(f"| {family} | {len(true)} | {(~answered).sum()} | {figures} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
