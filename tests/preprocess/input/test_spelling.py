"""Values that tools respell: which are one value, which stay two, and which stop the run."""

from pathlib import Path

import pytest

from sparkfit.base.errors import UsageError
from sparkfit.preprocess.input.named import spelling
from sparkfit.preprocess.input.named.spelling import with_spellings
from sparkfit.preprocess.input.reader import pieces, read
from sparkfit.preprocess.input.source import discover
from sparkfit.preprocess.schema import EarlierValues, Schema
from support import assert_finding, findings


def values(*days, known=None, verbatim=()):
    """Each day is its cells, between bars. Returns what is read, in the same form."""
    Path("in").mkdir()
    for number, day in enumerate(days):
        Path(f"in/day_{number}.csv").write_text("c,y\n" + day.replace("|", ",1\n") + ",1\n")
    earlier = known and EarlierValues("out", [known.split("|")], ())
    source = with_spellings(discover("in", Schema("y", (), ("c",), verbatim=verbatim)), earlier)
    blocks = (block for piece in pieces(source, 10**9) for block in read(piece, 10**6))
    return ["|".join(b.values[0].texts.arrow().take(b.places[0]).to_pylist()) for b in blocks]


@pytest.mark.parametrize(
    ("days", "wanted"),
    [
        (["7|-8|0|", "7.0|-8.00|0.0|nan", " 7|-8 |0|NA"], "7|-8|0|"),
        (["true|false", "True|False", "TRUE|FALSE"], "true|false"),
        (["true|True"], "true|true"),
        (["9007199254740991", "9007199254740991.0"], "9007199254740991"),
    ],
)
def test_numbers_and_booleans_have_one_spelling(days, wanted):
    assert values(*days) == [wanted] * len(days)


@pytest.mark.parametrize(
    "days",
    [
        ["NA|07|7|7.0| 7|True"],
        ["NA", "NA|none"],
        ["9.0|9.1|9.10", "9.0", "9.10"],
        ["007|7|12", "7|12"],
        ["shoes|7|true", "shoes|7.0|hat|true"],
        ["12e45|1e100"],
    ],
)
def test_other_columns_are_text(days):
    assert values(*days) == days


@pytest.mark.parametrize(
    ("days", "known", "evidence"),
    [
        (["7|7.0"], None, "both '7' and '7.0' in .*day_0"),
        (["007|123", "7|123"], None, "'007' in .*day_0.csv, and '7' in .*day_1"),
        (["9|9.1", "9.0|9.1"], None, "'9' in .*, and '9.0' in"),
        (["7|unknown", "7.0|8.0"], None, "'7' in .*day_0.csv, and '7.0' in"),
        (["7|8|unknown", "7.0|8.0|unknown"], None, "'7' in .*, and '7.0' in"),
        (["true|false", "1|0"], None, "'true' in .*, and '1' in"),
        (["a|b|c|d", "a  |b  |c  |d|e|f|g"], None, "'a' in .*, and 'a  ' in"),
        (["m|f", " m| f"], None, "'m' in .*, and ' m' in"),
        (["a|b|\xe9", "a|b|e\u0301"], None, r"'\\xe9' in .*, and 'e\\u0301' in"),
        (["7"], "7|7.0", "both '7' and '7.0' in out"),
        (["true"], "true|True", "both 'true' and 'True' in out"),
        (["7|123"], "007|123", "'007' in out"),
        (["a|b|c"], " a| b| c", "' a' in out"),
    ],
)
def test_what_is_ambiguous_is_refused_unless_the_column_is_verbatim(days, known, evidence):
    with pytest.raises(UsageError, match=f"'c' has {evidence}.*verbatim"):
        values(*days, known=known)
    Path("in").rename("refused")
    assert values(*days, known=known, verbatim=("c",)) == days


@pytest.mark.parametrize("cell", ["1.2345678901234568e+17", "1.23457E+11", "9007199254740992.0"])
def test_an_id_that_has_lost_digits_is_a_bad_row(cell):
    with pytest.raises(UsageError, match="not a whole number with all of its digits"):
        values("7|8", f"7.0|{cell}")


@pytest.mark.parametrize(
    ("known", "day"), [("7.0|8.0", "7|9"), ("True|False", "true|FALSE"), ("7|8|NA", "7.0|9.0|NA")]
)
def test_an_earlier_dictionarys_spelling_stays(known, day):
    assert values(day, known=known) == [known.replace("8", "9")]


def test_the_spaces_that_an_earlier_dictionary_has_stay():
    Path("logs.csv").write_text("y, c, d\n1, a, 7\n0, b, 8\n")
    source = discover("logs.csv", Schema("y", (), ("c", "d")))
    (piece,) = pieces(with_spellings(source, EarlierValues("out", [[" a"], [" 8"]], ())), 99)
    texts = [each.texts.arrow().to_pylist() for each in next(read(piece, 99)).values]
    assert texts == [[" a", " b"], [" 7", " 8"]]


def test_a_column_that_is_empty_at_first_may_be_numbers_or_text(monkeypatch):
    monkeypatch.setattr(spelling, "_SAMPLE_BYTES", 50)
    assert values("|" * 50 + "7.0|NA|True")[0].lstrip("|") == "7|NA|true"


def test_the_commands_stop_before_the_work():
    Path("logs.csv").write_text("click,ad_id\n" + "1,7\n0,7.0\n" * 20)
    Path("p.toml").write_text('[columns]\nlabel="click"\ncategorical=["ad_id"]')
    for command in (["inspect", "logs.csv"], ["run", "--input=logs.csv", "--output=out"]):
        status, found = findings(*command, dataset="p.toml")
        assert status == 2
        assert_finding(found, "input-respelt", "error", "ad_id", "logs.csv")
    assert sorted(path.name for path in Path().glob("*out*")) == []
