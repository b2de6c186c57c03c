"""Our check of Parquet's page checksums, held against pyarrow's."""

import random

import pyarrow.parquet as pq
import pytest

from preprocess import oracle
from sparkfit.preprocess.input.pages import are_sound
from sparkfit.preprocess.input.reader import Piece
from sparkfit.preprocess.input.source import discover


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_no_damage_passes_that_fails_a_checksum_in_pyarrow(tmp_path, version, compression):
    table, path = oracle.as_table(oracle.random_days(0, [60])[0], True), tmp_path / "day_0.parquet"
    options = {"data_page_version": version, "compression": compression, "row_group_size": 40}
    options |= {"data_page_size": 1, "write_batch_size": 16}  # so that a chunk has several pages
    for has_checksums in (False, True):
        pq.write_table(table, path, write_page_checksum=has_checksums, **options)
        piece = Piece(discover(str(path)).files[0], 0, 2)
        assert are_sound(piece)
    content, rng, failed = path.read_bytes(), random.Random(0), 0
    for _ in range(25):
        damaged = bytearray(content)
        damaged[rng.randrange(4, len(content) * 2 // 3)] ^= 1 << rng.randrange(8)
        path.write_bytes(damaged)
        is_sound = are_sound(piece)
        try:
            pq.ParquetFile(path, page_checksum_verification=True).read(use_threads=False)
        except (OSError, ValueError) as error:
            failed += "CRC" in str(error)
            assert not (is_sound and "CRC" in str(error))
    assert failed > 1
