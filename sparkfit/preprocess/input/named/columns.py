"""The parser for the columns that a profile names: it validates them and turns them into Rows.

A categorical value is its text, unless its column is respelt. An integer's text is its decimal
digits, so the integer 7 in Parquet and the field 7 in CSV are one value, and 07 is another.
"""

from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkfit.base.errors import UsageError
from sparkfit.preprocess.input import cells
from sparkfit.preprocess.input.cells import Faults, Verdict
from sparkfit.preprocess.input.named.kept import EXACT, LARGE, kinds, mixed, rounded
from sparkfit.preprocess.input.named.rows import NamedRows
from sparkfit.preprocess.input.named.spelling import respell
from sparkfit.preprocess.input.rows import Values
from sparkfit.preprocess.input.source import InputFile
from sparkfit.preprocess.kernels import Texts, decimal_texts, gather
from sparkfit.preprocess.output.layout import Array
from sparkfit.preprocess.schema import MAX_VALUE_BYTES, Spelling

# Measured: finding a block's distinct values pays only if few of its first cells are distinct.
_GLANCE_ROWS, _REPEATING = 2048, 0.95
# ISO 8601, or the form in which BigQuery exports it.
_TIME = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z| UTC|[-+]\d\d(:?\d\d)?)?)?$"


def from_columns(columns: list[pa.Array], file: InputFile, dtype: str) -> tuple[NamedRows, Faults]:
    """Convert the schema's columns into valid rows and faults. A dense value must fit `dtype`.

    The columns are plain, but a categorical one may be coded.
    """
    schema, count, values = file.schema, len(columns[0]), list[Values]()
    dense, shape = np.empty((len(schema.dense), count)), (len(schema.categorical), count)
    present, places = np.empty(shape, np.bool_), np.empty(shape, np.uint32)
    missing = np.empty(dense.shape, np.bool_)
    rows = NamedRows(np.empty(count, np.uint8), dense, present, missing=missing, places=places)
    named = dict(zip(schema.names, columns, strict=True))

    def verdicts() -> Iterator[Verdict]:
        found = labels(label := named[schema.label])
        rows.labels[:] = found == 1
        yield schema.label, label, (found != 0) & (found != 1), "0, 1, true or false"
        for at, name in enumerate(schema.dense):
            numbers = cells.numbers(column := named[name])
            np.isnan(numbers, missing[at])
            np.add(np.where(missing[at], 0, numbers), 0, dense[at])  # This turns -0.0 into 0.0.
            yield name, column, np.isinf(dense[at]), "a finite number"
            if schema.dense_transform == "none":  # A logarithm always fits.
                most = float(np.finfo(dtype).max)
                wanted = f"within ±{most:g}, as {dtype} needs under dense_transform 'none'"
                yield name, column, abs(dense[at]) > most, wanted
        for at, (name, spelling) in enumerate(zip_longest(schema.categorical, file.spellings)):
            column = named[name]
            if file.layout.padded and name not in schema.verbatim:
                column = cells.trimmed(column)
            distinct, codes = yield from _categorical(name, column, spelling)
            values.append(distinct)
            places[at] = codes
            gather(distinct.texts.lengths > 0, places[at], present[at])
        for name in schema.keep:
            wanted = "a number, a boolean or a time of ISO 8601"
            yield name, named[name], _invalid_kept(named[name]), wanted

    is_valid, faults = cells.judge(verdicts(), len(rows))
    # A row that is set aside must not decide a kept column's type.
    carried = tuple(_kept(name, named[name].filter(pa.array(is_valid))) for name in schema.keep)
    return replace(rows[is_valid] if faults else rows, values=tuple(values), kept=carried), faults


def labels(column: pa.Array) -> Array:
    """Convert a plain column as `cells.numbers` does, and also the words true and false."""
    return cells.numbers(cells.as_digits(column) if column.type == pa.string() else column)


def _digits(floats: pa.Array) -> int:
    return int(np.finfo(f"f{floats.type.bit_width // 8}").nmant) + 1


def loses_digits(column: pa.Array) -> Array:
    """Mark the cells that are floats too large to hold every integer."""
    if not pa.types.is_floating(column.type):
        return np.zeros(len(column), np.bool_)
    return np.asarray(abs(cells.numbers(column)) >= 2 ** _digits(column))


def _categorical(
    name: str, column: pa.Array, spelling: Spelling | None
) -> Generator[Verdict, None, tuple[Values, Array]]:
    """Yield the verdicts on a column. Returns its values, and each cell's place among them."""
    exact = column
    if pa.types.is_floating(column.type):  # pandas saves integers so when some are missing.
        numbers = cells.numbers(column)
        is_fraction = np.floor(numbers) < numbers
        yield name, column, is_fraction, "a whole number; list it under `dense`, or save it as text"
        whole = ~(is_fraction | np.isnan(numbers) | loses_digits(column))
        wanted = f"a whole number below 2^{_digits(column)}, past which a float loses digits"
        yield name, column, loses_digits(column), wanted
        exact = pa.array(np.where(whole, numbers, 0).astype(np.int64), mask=~whole)
    exact, codes = _distinct(exact)
    texts = _texts(exact)
    if spelling and (spelling.suffix or not pa.types.is_integer(exact.type)):
        texts, has_lost_digits = respell(texts, spelling)
        yield name, column, has_lost_digits[codes], "a whole number with all of its digits"
    if (too_long := texts.lengths > MAX_VALUE_BYTES).any():
        yield name, column, too_long[codes], f"within the limit of {MAX_VALUE_BYTES:,} bytes"
    try:
        if texts.data.max(initial=0) > 127:  # ASCII is told much faster.
            texts.arrow().validate(full=True)
    except pa.ArrowInvalid:
        raw = texts.arrow().view(pa.large_binary()).to_pylist()
        foreign = np.array([each.decode(errors="ignore").encode() != each for each in raw])
        yield name, column, foreign[codes], "UTF-8 text"
    return Values(texts.keys(), texts), codes


def _distinct(column: pa.Array) -> tuple[pa.Array, Array]:
    """The values, without repeats if there are many, and each cell's place among them."""
    if pa.types.is_dictionary(column.type):
        values = pa.concat_arrays([cells.plain(column.dictionary, ""), pa.array([""])])
        return values, column.indices.fill_null(len(values) - 1).to_numpy()
    if len(pc.unique(first := column[:_GLANCE_ROWS].drop_null())) > _REPEATING * len(first):
        return column, np.arange(len(column), dtype=np.int32)
    encoded = pc.dictionary_encode(column, null_encoding="encode")
    return encoded.dictionary, encoded.indices.to_numpy()


def _texts(column: pa.Array) -> Texts:
    """A null cell's text is empty."""
    if column.type == pa.int64() and not column.null_count:
        return decimal_texts(column.to_numpy())
    texts = Texts.of(strings := column.cast(pa.large_string()))
    # Arrow lets a null cell keep bytes. It seldom does, and to empty those copies the column.
    if strings.null_count and texts.lengths[cells.mask(strings.is_null())].any():
        return Texts.of(strings.fill_null(""))
    return texts


def _invalid_kept(column: pa.Array) -> Array:
    """Mark the cells of a plain column that are neither numbers, nor times, nor missing."""
    if column.type != pa.string():
        return np.zeros(len(column), np.bool_)
    return np.asarray(np.isinf(_kept_cells(column)[2]))


def _kept_cells(column: pa.Array) -> tuple[pa.Array, Array, Array]:
    """The cells' tidy texts, a mask of the times, and the others as `cells.numbers` gives them."""
    texts = cells.as_digits(cells.trimmed(column))
    is_time = cells.mask(pc.match_substring_regex(texts, _TIME))
    return texts, is_time, cells.numbers(pc.if_else(is_time, "", texts))


def _kept(name: str, column: pa.Array) -> Array:
    """Convert a kept column of valid cells, which stay as they came. Missing is NaN or NaT."""
    if (kind := column.type) == pa.string() or pa.types.is_decimal(kind):
        column = _kept_from_text(name, column.cast(pa.string()))
    elif column.null_count and not (pa.types.is_temporal(kind) or pa.types.is_floating(kind)):
        if LARGE in kinds(column.drop_null().to_numpy(zero_copy_only=False)):
            raise rounded(name)
        column = column.cast(pa.float64())
    return np.asarray(column.to_numpy(zero_copy_only=False))


def _kept_from_text(name: str, column: pa.Array) -> pa.Array:
    texts, is_time, floats = _kept_cells(column)
    if is_time.any():
        if not np.isnan(floats).all():
            raise mixed(name)
        return _times(name, pc.if_else(is_time, texts, None))
    if not np.isnan(floats).any():
        with suppress(pa.ArrowInvalid):
            return texts.cast(pa.int64())
    large = texts.filter(pa.array(abs(floats) >= EXACT))
    if pc.any(pc.match_substring_regex(large, r"^[-+]?\d+(\.0*)?$")).as_py():
        raise rounded(name)
    return pa.array(floats)


def _times(name: str, texts: pa.Array) -> pa.Array:
    """A time without a zone is taken as UTC, so it stays as it was written."""
    texts = pc.replace_substring_regex(texts, r"^(.{10})$", r"\1T00:00")
    texts = pc.replace_substring_regex(texts, r"^(.{11}[\d:.]+)( UTC)?$", r"\1Z")
    try:
        has_nanoseconds = pc.any(pc.match_substring_regex(texts, r"\.\d{7}")).as_py()
        return texts.cast(pa.timestamp("ns" if has_nanoseconds else "us", "UTC"))
    except pa.ArrowInvalid as error:
        cause = f"The kept column {name!r} has a time that cannot be read ({error})."
        raise UsageError(f"{cause} Correct it.") from None
