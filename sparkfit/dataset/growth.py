"""How many values all the rows hold, from how often those of a sample repeat.

Each value is taken to occur at its own steady rate. The counts of values seen once, twice and so on
give the spread of those rates: first as the best of a family that runs from Zipf's law to a uniform
choice, then refined freely by expectation-maximisation. The rates say how many values reach a
limit in more rows, those that the sample never saw included.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sparkfit.dataset.cardinality import LIMITS

# Chosen as the geometric middle of "never under" and "at most twice", at 100 times the sample.
_MARGIN = 1.4
_OFTEN = 20  # a value seen more often is counted as it is
_REFINEMENTS = 200
_EXACT_LIMITS = (*range(1, 16), 20, 30, 50, 100)


def cardinalities(
    counts: Sequence[NDArray[np.intp]], sampled: int, rows: int
) -> dict[int, tuple[int, ...]]:
    """From each column's count of every value in `sampled` rows; exact if those are all `rows`."""
    if sampled >= rows:
        return {k: tuple(int((c >= k).sum()) + 1 for c in counts) for k in _EXACT_LIMITS}
    growth = rows / sampled
    # Expected sightings in the sample. A value at the lowest rate is all but always a new one.
    rates = np.geomspace(0.05 / growth, 2 * _OFTEN, 100)
    tallies = np.array([np.bincount(c[c <= _OFTEN], minlength=_OFTEN + 1)[1:] for c in counts])
    values = _values_by_rate(tallies, rates)
    often = np.array([(c > _OFTEN).sum() for c in counts])
    margin = _MARGIN ** min(1, 0.2 + 0.4 * math.log10(growth))
    result = {}
    for limit in LIMITS:
        # Values that the sample saw often are in `often`, and must not be counted again.
        reach = 1 - _poisson(rates * growth, limit).sum(0)
        kept = values @ (reach * _poisson(rates, _OFTEN + 1).sum(0)) + often
        certain = [(c >= limit).sum() for c in counts]
        estimate = np.ceil(np.maximum(kept, certain) * margin)
        result[limit] = tuple(min(int(n), rows // limit, 2**32) + 1 for n in estimate)
    return result


def _poisson(rates: NDArray[np.float64], below: int) -> NDArray[np.float64]:
    """[k, r]: the chance of k sightings at rate r, for k under `below`."""
    sightings = np.arange(below)[:, None]
    log_factorial = np.cumsum(np.log(np.maximum(sightings, 1)), axis=0)
    return np.asarray(np.exp(sightings * np.log(rates) - rates - log_factorial))


def _values_by_rate(tallies: NDArray[np.intp], rates: NDArray[np.float64]) -> NDArray[np.float64]:
    """[column, r]: how many values have rate r. `tallies[column, k]` were seen k + 1 times."""
    chances = _poisson(rates, _OFTEN + 1)[1:]
    visible = chances.sum(0)

    # Gamma laws. Shapes below 0 are Zipf's, with exponent -1 / shape; large ones are uniform.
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
