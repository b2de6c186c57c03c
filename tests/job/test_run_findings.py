"""What a run says of the rows that it changed, and of files that changed under it."""

import pytest

import sparkfit
from support import assert_finding, by_id, findings

pytestmark = pytest.mark.spark

ROWS = 200


def row(dense=7):
    return "\t".join(["1", str(dense), *["7"] * 12, *["0a1b2c3d"] * 26]) + "\n"


@pytest.fixture
def run(spark, tmp_path):
    def run(text, **options):
        (tmp_path / "train.txt").write_text(text)
        return sparkfit.run("train.txt", "out", spark=spark, gpus=0, **options)

    return run


def test_rows_set_aside_and_values_replaced_are_counted(run):
    result = run(row() * ROWS + row(-3) * 17 + "1\t2\t3\n" * 5, skip_bad_rows=True)
    found = by_id(result.findings)
    assert_finding(found, "rows-skipped", "warning", 5, "skipped_rows.jsonl")
    assert_finding(found, "dense-undefined", "warning", 17)


def test_bytes_lost_in_scratch_and_in_the_output_are_counted(run, tmp_path):
    def damage(event):
        if (event.stage, event.state) == ("ingest", "done"):
            (chunk,) = tmp_path.glob(".out.sparkfit/scratch/*/ingest/*.chunk")
            labels = b"\1" * ROWS
            chunk.write_bytes(chunk.read_bytes().replace(labels, bytes(23) + labels[23:], 1))
        if (event.stage, event.state) == ("write", "done"):
            (ids,) = tmp_path.glob(".out.sparkfit/*/output/train/cat_0.bin")
            ids.write_bytes(bytes(41) + ids.read_bytes()[41:])

    with pytest.raises(sparkfit.SparkfitError) as failure:
        run(row() * ROWS, progress=damage)
    found = by_id(failure.value.findings)
    assert_finding(found, "output-clicks", "error", 23)
    assert_finding(found, "output-damaged", "error", 41)
    assert not (tmp_path / "out").exists()


def test_a_second_run_into_the_same_folder_fails(run):
    def again(event):
        status, found = findings("run", input="train.txt", output="out", gpus=0)
        assert status == 1
        assert_finding(found, "failed", "error", "out")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(row() * ROWS, progress=again)
