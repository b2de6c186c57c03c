"""Scripts against bash, and properties files against Java."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkfit.base.errors import UsageError
from sparkfit.configs.forms import read_configs
from sparkfit.configs.text import known_end
from support import call

SUBMIT = '\nspark-submit --conf "spark.x=$X" job.py\n'


def ours(script):
    return [each.conf.get("spark.x") for each in read_configs([script])[0]]


def bash(script):
    stand_in = 'spark-submit() { printf "%s\\0" "${2#spark.x=}"; }; source "$0"'
    result = call("bash", "-c", stand_in, script)
    return None if result.stderr else result.stdout.split("\0")[:-1]


@pytest.mark.parametrize(
    "text",
    [
        "A=800; B=32; X=$(((${A}-$B)/16-16))",
        "export X=${UNSET_HERE:-${1:-'a b'}}",
        "A=16g; X=${A%g}000m # a comment",
        'A=(1 2); A+=(3); X="${A[*]}"',
        "X=1; if [ $X -gt 0 ]; then X=yes; else X=no; fi",
        "M=GPU; case $M in CPU) X=1;; G*) X=2;; esac",
        "f() { local Y=$1; X=$((Y * 2)); }; f 21",
        "X=a\\\nb; : <<END\nX=wrong\nEND",
        "X='$A'\"\\$B\"",
        'A=a/b/c; X="${A#*/} ${A##*/} ${A%/*} ${A%%/*}"',
        'A=" a  b "; set -- x${A}y "" $A""; X="$1|$2|$4|$5|$6"',
        'A=16g; [[ $A == *g ]] && X=1; [[ $A != "*g" ]] && X+=2',
        'A="b=c"; export "X=$A"',
    ],
)
def test_shell_reads_as_bash_reads_it(tmp_path, text):
    (script := tmp_path / "job.sh").write_text(text + SUBMIT)
    assert ours(script) == bash(script)


@pytest.mark.parametrize(
    "text", ["X=$(nproc)", "for X in 1 2; do :; done", "X=1; [ -f a ] && X=2", "read X"]
)
def test_what_only_a_run_could_tell_is_not_guessed(tmp_path, text):
    (script := tmp_path / "job.sh").write_text(text + SUBMIT)
    assert ours(script) == [None]


expressions = st.recursive(
    st.sampled_from(["0", "1", "7", "010", "0x1f", "A", "$A", "-3", "9223372036854775807"]),
    lambda inner: st.builds(
        lambda form, *parts: form.format(*parts),
        st.sampled_from(["{} {} {}", "({} {} {})"]),
        inner,
        st.sampled_from(["+", "-", "*", "/", "%", "<", "==", "&", "||"]),
        inner,
    ),
    max_leaves=6,
)


@settings(max_examples=150)
@given(expressions)
def test_arithmetic_agrees_with_bash(tmp_path_factory, expression):
    script = tmp_path_factory.mktemp("shell") / "job.sh"
    script.write_text(f"A=-17\nX=$(({expression}))" + SUBMIT)
    assert ours(script) == (bash(script) or [None])


def test_a_sourced_file_is_followed_when_it_is_given(tmp_path):
    (tmp_path / "sizes.sh").write_text("X=5\n")
    (tmp_path / "job.sh").write_text('source "$(dirname "$0")/sizes.sh"' + SUBMIT)
    [both], _ = read_configs([tmp_path / "job.sh", tmp_path / "sizes.sh"])
    assert both.conf["spark.x"] == "5"
    _, [finding] = read_configs([tmp_path / "job.sh"])
    assert "sizes.sh" in finding.message
    assert finding.fix == "Give that file too."


@pytest.mark.parametrize("start", ["a", "$(id)", "'-a '$(id)"])
def test_a_script_that_would_take_for_ever_is_refused(tmp_path, start):
    (script := tmp_path / "job.sh").write_text(f"X={start}\n" + "X=$X$X\n" * 60 + SUBMIT)
    with pytest.raises(UsageError, match="limit"):
        ours(script)


def test_a_partly_known_word_keeps_its_known_end(tmp_path):
    (script := tmp_path / "job.sh").write_text("spark-submit $DIR/job.py --out $OUT/test\n")
    [job], _ = read_configs([script])
    assert job.application == "/job.py"
    assert [known_end(word) for word in job.spec.arguments] == ["--out", "/test"]


def test_an_option_added_under_a_condition_leaves_the_others_known(tmp_path):
    (script := tmp_path / "job.sh").write_text(
        'O="--conf spark.a=1"; [ -d x ] && O="$O --conf spark.b=2"; spark-submit $O job.py\n'
    )
    [job], _ = read_configs([script])
    assert (job.conf, job.unresolved) == ({"spark.a": "1"}, {"spark.b", "spark.master"})


@pytest.mark.parametrize(
    ("words", "name", "settings"),
    [
        ("--conf spark.a=$(nproc) job.py", "unresolved", ("spark.a",)),
        ("$OPTIONS job.py", "unresolved", ()),
        ("--conf spark.a=$((1 / 0)) job.py", "bad-arithmetic", ("spark.a",)),
        ("--conf fs.a=1 job.py", "ignored-key", ("fs.a",)),
        ("job.py --conf spark.a=1", "misplaced-option", ("spark.a",)),
        ("job.py --driver-memory 2g", "misplaced-option", ("spark.driver.memory",)),
    ],
)
def test_a_finding_names_its_settings(tmp_path, words, name, settings):
    (script := tmp_path / "job.sh").write_text(f"spark-submit {words}\n")
    _, [finding] = read_configs([script])
    assert (finding.id, finding.settings) == (name, settings)
