"""What a run says of the rows that it changed, and of another run."""

import pytest

import sparkfit
from support import assert_finding, by_id, findings

ROWS = 200


def row(dense=7):
    return "\t".join(["1", str(dense), *["7"] * 12, *["0a1b2c3d"] * 26]) + "\n"


@pytest.fixture
def run(tmp_path):
    def run(text, **options):
        (tmp_path / "train.txt").write_text(text)
        return sparkfit.run("train.txt", "out", gpus=0, **options)

    return run


def test_rows_set_aside_and_values_replaced_are_counted(run):
    result = run(row() * ROWS + row(-3) * 17 + "1\t2\t3\n" * 5, skip_bad_rows=True)
    found = by_id(result.findings)
    assert_finding(found, "rows-skipped", "warning", 5, "skipped_rows.jsonl")
    assert_finding(found, "dense-undefined", "warning", 17)
    assert_finding(found, "too-many-skipped", "warning", "2.3%")
    assert_finding(findings("verify", "out")[1], "too-many-skipped", "warning", "2.3%")


def test_a_second_run_into_the_same_folder_fails(run):
    def again(event):
        status, found = findings("run", input="train.txt", output="out", gpus=0)
        assert status == 1
        assert_finding(found, "failed", "error", "out")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(row() * ROWS, progress=again)
