import zlib
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkfit.preprocess.packs import Damaged, Pack, packing
from sparkfit.storage.checksums import Span, join


@given(st.randoms(use_true_random=True), st.integers(1, 10**5))
def test_stretches_in_any_order_give_zlibs_checksum_of_the_whole(rng, size):
    data, path = rng.randbytes(size), Path("file")
    cuts = sorted({0, size, *(rng.randrange(size) for _ in range(5))})
    spans = [Span(path, a, b - a, zlib.crc32(data[a:b])) for a, b in pairwise(cuts)]
    rng.shuffle(spans)
    assert join(spans) == {path: Span(path, 0, size, zlib.crc32(data))}


@pytest.mark.parametrize("seed", range(3))
def test_a_damaged_file_of_arrays_never_gives_a_wrong_value(tmp_path, seed):
    rng, path = np.random.default_rng(seed), tmp_path / "0.chunk"
    values = np.sort(rng.integers(0, 2**32, 20_001, np.uint32))
    with packing(path) as packer:
        packer.add({"values": values[::-1]})
        packer.add({"odd": np.ones(3, "u1"), "values": values})
    content = path.read_bytes()
    assert packer.checksum == zlib.crc32(content)
    refused = 0
    for _ in range(200):
        damaged, at = bytearray(content), rng.integers(len(content))
        damaged[at : at + 900] = rng.bytes(len(damaged[at : at + 900]))
        path.write_bytes(damaged)
        start, stop = sorted(rng.integers(0, len(values), 2))
        try:
            assert (Pack(path)[1].read("values", start, stop) == values[start:stop]).all()
        except Damaged:
            refused += 1
    assert 0 < refused < 200
