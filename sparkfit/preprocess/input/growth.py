"""Estimate the whole input's dictionary sizes from how often the values in a sample repeat.

Each value is assumed to occur at its own steady (Poisson) rate. For each column:

1. Count how many values the sample has once, twice and so on.
2. Find the distribution of rates that explains those counts. Start from the best of a family that
   runs from Zipf's law to a uniform choice, and refine it by expectation-maximisation.
3. Scale the rates up to all rows, and add up each value's chance of reaching the frequency limit.
   This includes the values that the sample never saw.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sparkfit.preprocess.input.cardinality import LIMITS

# The target is an estimate of 1 to 2 times the truth when the input is 100 times the sample.
# This margin is the geometric middle of that range.
_MARGIN = 1.4
_COMMON = 20  # a value seen more often than this is assumed to reach every limit
_REFINEMENTS = 200
_EXACT_LIMITS = (*range(1, 16), 20, 30, 50, 100)


def cardinalities(
    counts: Sequence[NDArray[np.intp]], sampled: int, rows: int
) -> dict[int, tuple[int, ...]]:
    """Return each column's cardinality at several frequency limits, for an input of `rows` rows.

    `counts` has, for each column, how often each value occurred in a sample of `sampled` rows. The
    result is exact if the sample is the whole input.
    """
    if sampled >= rows:
        return {k: tuple(int((c >= k).sum()) + 1 for c in counts) for k in _EXACT_LIMITS}
    growth = rows / sampled
    # A rate is a value's expected count in the sample. The lowest one is so low that such a value
    # hardly ever repeats, even in the whole input.
    rates = np.geomspace(0.05 / growth, 2 * _COMMON, 100)
    tallies = np.array([np.bincount(c[c <= _COMMON], minlength=_COMMON + 1)[1:] for c in counts])
    values = _values_by_rate(tallies, rates)
    common = np.array([(c > _COMMON).sum() for c in counts])
    margin = _MARGIN ** min(1, 0.2 + 0.4 * math.log10(growth))
    result = {}
    for limit in LIMITS:
        # The second factor below leaves out the values that `common` already counts.
        reach = 1 - _poisson(rates * growth, limit).sum(0)
        kept = values @ (reach * _poisson(rates, _COMMON + 1).sum(0)) + common
        certain = [(c >= limit).sum() for c in counts]
        estimate = np.ceil(np.maximum(kept, certain) * margin)
        result[limit] = tuple(min(int(n), rows // limit, 2**32) + 1 for n in estimate)
    return result


def _poisson(rates: NDArray[np.float64], below: int) -> NDArray[np.float64]:
    """Return a table whose [k, r] is the chance of k occurrences at rate r, for k < `below`."""
    sightings = np.arange(below)[:, None]
    log_factorial = np.cumsum(np.log(np.maximum(sightings, 1)), axis=0)
    return np.asarray(np.exp(sightings * np.log(rates) - rates - log_factorial))


def _values_by_rate(tallies: NDArray[np.intp], rates: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return a table whose [column, r] estimates how many of the column's values have rate r.

    `tallies[column, k]` is the number of values that the sample has exactly k + 1 times.
    """
    chances = _poisson(rates, _COMMON + 1)[1:]
    visible = chances.sum(0)

    # The candidates are gamma distributions. A shape below 0 gives Zipf's law with the exponent
    # -1 / shape, and a large shape gives all values about the same rate.
    shapes = np.concatenate([np.linspace(-1, 0, 41), np.geomspace(0.1, 30, 12)])
    scales = np.geomspace(rates[0], 1e4, 60)
    logs = shapes[:, None, None] * np.log(rates) - rates / scales[:, None]
    laws = np.exp(logs - logs.max(-1, keepdims=True)).reshape(-1, len(rates))
    laws /= (laws @ visible)[:, None]
    fit = tallies @ np.log(laws @ chances.T + 1e-300).T
    values = laws[fit.argmax(1)] * tallies.sum(1, keepdims=True)

    for _ in range(_REFINEMENTS):
        values *= (tallies / (values @ chances.T + 1e-200)) @ chances / visible
    return np.asarray(values)
