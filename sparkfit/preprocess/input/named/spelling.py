"""One text for a categorical value that tools spell in several ways, such as 7 and 7.0."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sparkfit.preprocess.input import cells
from sparkfit.preprocess.input.layout import NO_VALUE
from sparkfit.preprocess.input.named.kept_types import EXACT
from sparkfit.preprocess.kernels import Texts
from sparkfit.preprocess.schema import Spelling

WHOLE = r"(0|-?[1-9][0-9]*)(\.0+)?"
EXPONENT = r"-?[0-9](\.[0-9]+)?[eE]\+[0-9]+"  # A large id looks so once it has been a float.


class Respelt(NamedTuple):
    texts: Texts
    has_lost_digits: NDArray[np.bool_]


def respell(texts: Texts, spelling: Spelling) -> Respelt:
    """Spell whole numbers and booleans in this way. A missing value is empty."""
    if not (spelling.suffix or texts.data.tobytes().translate(None, b"-0123456789")):
        return Respelt(texts, np.zeros(len(texts.lengths), np.bool_))
    given = cells.trimmed(texts.arrow())
    words = {"true": spelling.true, "false": spelling.false}
    if spelling.has_no_words:
        words |= dict.fromkeys(NO_VALUE, "")
    places = pc.index_in(pc.ascii_lower(given), pa.array(words.keys(), given.type))
    numbers = pc.replace_substring_regex(given, f"^{WHOLE}$", rf"\1{spelling.suffix}")
    respelt = pc.coalesce(pa.array(words.values(), given.type).take(places), numbers)

    long = pc.if_else(pc.match_substring_regex(given, r"^-?[0-9]{16,}\.0+$"), given, None)
    is_rounded = pc.greater_equal(pc.abs(long.cast(pa.float64())), float(EXACT))
    has_exponent = pc.match_substring_regex(given, f"^{EXPONENT}$")
    return Respelt(Texts.of(respelt), cells.mask(is_rounded) | cells.mask(has_exponent))
