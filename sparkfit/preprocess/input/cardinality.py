"""Estimate dictionary sizes at frequency limits and row counts for which none was counted.

A column's cardinality at frequency limit k is the number of its values that occur at least k times,
plus one for id 0. It falls roughly as a power of k, so other limits are interpolated or
extrapolated along a straight line in log-log space. Every rule errs high, because too low an
estimate gives a plan that runs out of memory.
"""

import math
from collections.abc import Mapping

Known = Mapping[int, tuple[int, ...]]  # frequency limit -> each column's values kept + 1

LIMITS = (1, 2, 3, 5, 8, 15, 30, 100)  # the limits at which estimates are stored

# Assumed: between two known limits, some columns lie slightly above the straight line.
_BETWEEN_MARGIN = 1.02
# Assumed: past the last known limit the curve flattens. Criteo's log-log slopes are up to 1.6
# from limit 1 to 3 and 1.1 from 3 to 15; those of a Zipf law tend to less than 1.
_FLATTENING = 0.75
# Assumed: a day's rows are not quite a random draw from all days.
_PART_MARGIN = 1.1


def at_limit(known: Known, rows: int, limit: int) -> tuple[int, ...]:
    """Return each column's cardinality at a frequency limit, for a data set of `rows` rows.

    The result is exact at a known limit, and it never rises as the limit rises.
    """
    if limit in known:
        return known[limit]
    if len(known) == 1:
        return at_limit({**known, 15: _guess_limit_15(known[1], rows)}, rows, limit)
    lower = sorted(k for k in known if k < limit)
    higher = sorted(k for k in known if k > limit)
    start, end = (lower[-1], higher[0]) if higher else lower[-2:]
    result = []
    for first, last in zip(known[start], known[end], strict=True):
        slope = math.log(first / last) / math.log(end / start)
        if higher:
            value = min(first, _BETWEEN_MARGIN * first * (start / limit) ** slope)
        else:
            value = last * (end / limit) ** (_FLATTENING * min(slope, 1))
        result.append(min(math.ceil(value), rows // limit + 1))
    return tuple(result)


def _guess_limit_15(distinct: tuple[int, ...], rows: int) -> tuple[int, ...]:
    """Estimate the cardinalities at limit 15 from those at limit 1, when only those are known.

    The more distinct values a column has per row, the more of them are rare, so the steeper its
    slope. The constants are fitted to stay just above every column of the published Terabyte lists.
    """
    slopes = (min(max(0.45 * math.log10(count / rows / 1e-4), 0), 1.3) for count in distinct)
    return tuple(
        min(math.ceil(count / 15**slope) + 1, count, rows // 15 + 1)
        for count, slope in zip(distinct, slopes, strict=True)
    )


def of_part(known: Known, rows: int, part_rows: int) -> dict[int, tuple[int, ...]]:
    """Estimate the cardinalities, at each of LIMITS, of a subset that has `part_rows` of the rows.

    If rows are in random order, a value that occurs c times in all occurs Binomial(c, share) times
    in the subset. If each value comes in a burst instead, the subset simply has its share of the
    values. The larger of the two estimates is used.
    """
    share = part_rows / rows
    counts = [1]
    while counts[-1] * share < 2 * LIMITS[-1]:
        counts.append(max(counts[-1] + 1, int(counts[-1] * 1.1)))
    # `counts` cuts the possible counts into bands, and reaching[i] is the number of values in band
    # i or above. Giving each value the chance of its band's highest count errs high.
    reaching = [at_limit(known, rows, count + 1) for count in [0, *counts[:-1]]]
    result = {}
    ceiling = known[1]
    for limit in LIMITS:
        chances = [_at_least(limit, count, share) for count in counts]
        steps = [now - before for before, now in zip([0.0, *chances], chances, strict=False)]
        whole = at_limit(known, rows, limit)
        row = []
        for column, most in enumerate(whole):
            drawn = sum(step * at[column] for step, at in zip(steps, reaching, strict=True))
            value = math.ceil(_PART_MARGIN * max(drawn, share * most))
            row.append(min(value, most, ceiling[column], part_rows // limit + 1))
        result[limit] = ceiling = tuple(row)
    return result


def _at_least(limit: int, count: int, share: float) -> float:
    """Return the probability that Binomial(count, share) is at least `limit`."""
    if count < limit:
        return 0.0
    term, below = count * math.log1p(-share), 0.0
    for seen in range(limit):
        below += math.exp(term)
        term += math.log((count - seen) / (seen + 1) * share / (1 - share))
    return max(0.0, 1 - below)
