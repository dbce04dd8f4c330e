"""Non-linear least squares with a prior, for a handful of unknowns."""

from collections.abc import Callable, Sequence

import numpy as np

_ROUNDS = 20
_NUDGE = 1e-4
_LONGEST_STEP = 2.0


def least_squares(
    residuals: Callable[[Sequence[float]], list[float]],
    prior: Sequence[float],
    spreads: Sequence[float],
) -> list[float]:
    """By Gauss-Newton. Each unknown is drawn to its prior, the more so the smaller its spread."""
    start, pull = np.array(prior), np.diag(1 / np.array(spreads))
    at = start.copy()
    for _ in range(_ROUNDS):
        here = np.array(residuals([*at]))
        nudged = (residuals([*(at + _NUDGE * unit)]) for unit in np.eye(len(at)))
        slopes = np.array([(np.array(there) - here) / _NUDGE for there in nudged]).T
        wanted = np.concatenate([-here, pull @ (start - at)])
        step = np.linalg.lstsq(np.vstack([slopes, pull]), wanted, rcond=None)[0]
        at += step / max(np.abs(step).max() / _LONGEST_STEP, 1)
        if np.abs(step).max() < _NUDGE:
            break
    return [float(value) for value in at]
