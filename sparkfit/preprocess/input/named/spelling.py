"""One text for a categorical value that tools spell in several ways, such as 7 and 7.0.

A column of whole numbers or of booleans is respelt, because pandas and spreadsheets rewrite those.
Any other column is text, in which 7 and 7.0 are two values. The choice is made once for all tasks,
from the first rows of some files, and an output hands it on to the runs that keep its ids.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import NamedTuple
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkfit.base.errors import UsageError
from sparkfit.base.findings import Finding
from sparkfit.base.units import MIB, ceil_div
from sparkfit.preprocess.input import cells
from sparkfit.preprocess.input.layout import NO_VALUE
from sparkfit.preprocess.input.named.kept import EXACT
from sparkfit.preprocess.input.named.rows import NamedRows
from sparkfit.preprocess.input.reader import Piece, read
from sparkfit.preprocess.input.rows import BadInput
from sparkfit.preprocess.input.source import InputFile, Source
from sparkfit.preprocess.kernels import Texts
from sparkfit.preprocess.output.layout import Array
from sparkfit.preprocess.schema import EarlierValues, Spelling
from sparkfit.storage.places import each_near

_WHOLE = r"(0|-?[1-9][0-9]*)(\.0+)?"
_EXPONENT = r"-?[0-9](\.[0-9]+)?[eE]\+[0-9]+"  # A large id looks so once it has been a float.
_MOST_FILES, _SAMPLE_BYTES = 32, 2 * MIB  # assumed: enough to show a spelling, and quick to read
_KINDS = (re.compile(f"{_WHOLE}|{_EXPONENT}"), re.compile("(?i)true|false"))
_BOOLEANS = {"true": "1", "false": "0"}
_UNSEEN = Spelling("", "true", "false", has_no_words=False)  # The column may yet be text.
# The first is ours. An output of format 3 has its values as its input spelt them.
_SPELLINGS = [Spelling("", "true", "false"), Spelling(".0", "true", "false")]
_SPELLINGS += [Spelling("", "True", "False"), Spelling("", "TRUE", "FALSE"), _UNSEEN]


class _Sample(NamedTuple):
    place: str
    values: Sequence[str]  # distinct


def respell(texts: Texts, spelling: Spelling) -> tuple[Texts, Array]:
    """Spell whole numbers and booleans in this way, and mark the numbers that have lost digits."""
    if not (spelling.suffix or texts.data.tobytes().translate(None, b"-0123456789")):
        return texts, np.zeros(len(texts.lengths), np.bool_)
    given = cells.trimmed(texts.arrow())
    words = {"true": spelling.true, "false": spelling.false}
    if spelling.has_no_words:
        words |= dict.fromkeys(NO_VALUE, "")
    places = pc.index_in(pc.ascii_lower(given), pa.array(words.keys(), given.type))
    numbers = pc.replace_substring_regex(given, f"^{_WHOLE}$", rf"\1{spelling.suffix}")
    respelt = pc.coalesce(pa.array(words.values(), given.type).take(places), numbers)

    long = pc.if_else(pc.match_substring_regex(given, r"^-?[0-9]{16,}\.0+$"), given, None)
    is_rounded = pc.greater_equal(pc.abs(long.cast(pa.float64())), float(EXACT))
    has_exponent = pc.match_substring_regex(given, f"^{_EXPONENT}$")
    return Texts.of(respelt), cells.mask(is_rounded) | cells.mask(has_exponent)


def with_spellings(source: Source, known: EarlierValues | None) -> Source:
    """Tell the files how to spell each column. Raises UsageError where that is ambiguous."""
    schema = source.schema
    if not schema.keys.has_text:
        return source
    # An output of format 3 kept the spaces after a file's separators, so such a column keeps them.
    earlier_values = zip(schema.categorical, known.values, strict=True) if known else ()
    spaced = (name for name, some in earlier_values if some and all(v[0] == " " for v in some))
    as_read = replace(schema, verbatim=(*schema.verbatim, *spaced))
    files = tuple(replace(file, schema=as_read) for file in source.files)
    step = ceil_div(len(files), _MOST_FILES)
    chosen = files[(len(files) - 1) % step :: step]  # These include the last.
    size = _SAMPLE_BYTES // len(chosen)
    heads = list(each_near(chosen[0].place, lambda file: _first_values(file, size), chosen))
    spellings, respelt = list[Spelling | None](), []
    for column, name in enumerate(schema.categorical):
        if name in schema.verbatim:
            spellings.append(None)
            continue
        earlier = _Sample(known.folder, known.values[column]) if known else _Sample("", ())
        samples = [_Sample(f.path, head[column]) for f, head in zip(chosen, heads, strict=True)]
        was_respelt = known is not None and name in known.respelt
        spellings.append(spelling := _choose(name, earlier, samples, was_respelt))
        # A column that was empty throughout the samples is decided again in the next run.
        if spelling and (was_respelt or any(each.values for each in (earlier, *samples))):
            respelt.append(name)
    files = tuple(replace(file, spellings=tuple(spellings)) for file in files)
    return replace(source, files=files, respelt=tuple(respelt))


def _first_values(file: InputFile, size: int) -> list[list[str]]:
    """Each categorical column's distinct values, in about so many bytes of rows."""
    with suppress(BadInput):  # The ingest reports it, with its place.
        for rows in read(Piece.whole(file), size, lambda row: None, in_part=True):
            assert isinstance(rows, NamedRows)
            columns = zip(rows.values, rows.places, rows.present, strict=True)
            used = (values.texts.arrow().take(at[present]) for values, at, present in columns)
            return [each.unique().to_pylist() for each in used]
    return [[] for _ in file.schema.categorical]


def _choose(name: str, earlier: _Sample, samples: list[_Sample], respelt: bool) -> Spelling | None:
    """`respelt` says whether the run that made the `earlier` dictionary respelt the column."""
    values = [value for each in (earlier, *samples) for value in each.values]
    if not values:
        return _UNSEEN
    is_plain = any(_are_all(values, kind) for kind in _KINDS)
    spelling = None
    if is_plain or respelt:
        _refuse_twins(name, earlier, earlier.values)
        for each in samples:  # True beside true can mean only one thing, but 7.0 may be a version.
            _refuse_twins(name, each, [value for value in each.values if value[-1].isdigit()])
        fits = (each for each in _SPELLINGS if _respelt(earlier.values, each) == [*earlier.values])
        spelling = next(fits, None)
    if spelling and not is_plain:
        spelling = spelling._replace(has_no_words=False)
    if spelling:
        samples = [each._replace(values=_respelt(each.values, spelling)) for each in samples]
    if not (spelling and is_plain):
        _refuse_changed(name, [earlier, *samples])
    return spelling


def _are_all(values: Sequence[str], kind: re.Pattern[str]) -> bool:
    """Words for a missing value may be among them, but alone those may be a country's code."""

    def given() -> Iterator[str]:
        return (each.strip() for each in values if each.strip().lower() not in NO_VALUE)

    return any(given()) and all(map(kind.fullmatch, given()))


def _respelt(values: Sequence[str], spelling: Spelling) -> list[str]:
    texts = Texts.of(pa.array(values, pa.large_string()))
    return list(respell(texts, spelling)[0].arrow().to_pylist())


def _refuse_twins(name: str, sample: _Sample, values: Sequence[str]) -> None:
    """A tool respells a whole column, so two spellings in one place may be two values."""
    first: dict[str, str] = {}
    for value, text in zip(values, _respelt(values, _SPELLINGS[0]), strict=True):
        if text and first.setdefault(text, value).strip() != value.strip():
            raise _ambiguous(name, f"both {first[text]!r} and {value!r} in {sample.place}")


def _refuse_changed(name: str, samples: Sequence[_Sample]) -> None:
    """Refuse text that a tool seems to have rewritten in some files, as from 007 to 7."""
    samples = [each for each in samples if each.values]
    if len(samples) < 2:
        return
    literal = re.compile(f"{cells.NUMBER}|(?i:true|false)")
    are_literals = [_are_all(each.values, literal) for each in samples]

    def meaning(value: str) -> str | Decimal:
        text = normalize("NFC", value.strip())
        return Decimal(_BOOLEANS.get(text.lower(), text)) if literal.fullmatch(text) else text

    values = {value for sample in samples for value in sample.values}
    if len({*map(meaning, values)}) == len(values):  # This is usual, and quick to tell.
        return
    # For each meaning, a spelling of it in each sample that has it.
    by_meaning, distinct = defaultdict[object, dict[int, str]](dict), set()
    for number, sample in enumerate(samples):
        for value in sample.values:
            if by_meaning[key := meaning(value)].setdefault(number, value) != value:
                distinct.add(key)  # One file has both, so no tool made one of the other.
    shared = [each for key, each in by_meaning.items() if len(each) > 1 and key not in distinct]
    for number, sample in enumerate(samples):
        here = [each for each in shared if number in each]
        # Some tools decompose accents, which changes only the values that have any.
        for group in (here, [each for each in here if not each[number].isascii()]):
            changed = [each for each in group if len({*each.values()}) > 1]
            if changed and (are_literals[number] or 2 * len(changed) > len(group)):
                value = changed[0][number]
                other, twin = next(pair for pair in changed[0].items() if pair[1] != value)
                there = f"{twin!a} in {samples[other].place}"
                raise _ambiguous(name, f"{value!a} in {sample.place}, and {there}")


def _ambiguous(name: str, evidence: str) -> UsageError:
    message = f"The column {name!r} has {evidence}. They may be one value or two."
    fix = (
        "If they are one, save the files with one spelling, and make dictionaries that have both"
        " again. If they are two, list the column under `verbatim` in the profile's [columns]."
    )
    return UsageError.of([Finding.error("input-respelt", message, fix)])
