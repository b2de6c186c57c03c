from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from preprocess import oracle
from sparkfit.preprocess import kernels
from sparkfit.preprocess.input.criteo.reader import features
from sparkfit.preprocess.knobs import BROADCAST_ENTRY_BYTES, broadcast_entries
from sparkfit.preprocess.output import binary, parquet
from sparkfit.preprocess.output.layout import id_dtype

pytestmark = pytest.mark.usefixtures("with_and_without_numba")

INT64 = st.integers(-(2**63), 2**63 - 1) | st.integers(-9, 9)
UINT32 = st.integers(0, 2**32 - 1) | st.integers(0, 20)


def uint32(values):
    return np.array(values, np.uint32)


@given(st.lists(st.tuples(UINT32, UINT32)))
def test_merged_counts_do_not_overflow(pairs):
    totals = Counter()
    for value, count in pairs:
        totals[value] += count
    tally = kernels.merge_keys(*uint32(pairs).reshape(-1, 2).T)
    assert list(zip(tally.keys, tally.totals, strict=True)) == sorted(totals.items())


@pytest.mark.parametrize("values", [1, 255, 256, 70_000])
@pytest.mark.parametrize(("lowest", "absent"), [(0, 0), (0, 0.4), (1, 0.4), (1, 1)])
def test_a_column_is_coded_as_a_counter_would(values, lowest, absent):
    """A missing cell holds 0, which is also a valid hash."""
    rng = np.random.default_rng(values)
    hashes = uint32(np.arange(lowest, lowest + values) * 0xFFFFF001 % 2**32)
    hashes = rng.permutation(np.concatenate([hashes, rng.choice(hashes, 999)]))
    present = rng.random(len(hashes)) >= absent
    keys, counts, codes, _ = kernels.coded(hashes * present, present)
    assert list(zip(keys, counts, strict=True)) == sorted(Counter(hashes[present]).items())
    assert np.array_equal(np.append(-1, keys)[codes], np.where(present, hashes.astype(int), -1))


@given(st.lists(st.tuples(INT64, UINT32)))
def test_merged_keys_are_sorted_even_if_they_share_their_high_bits(pairs):
    totals = Counter()
    for key, count in pairs:
        totals[key] += count
    keys, counts = np.array(pairs, np.int64).reshape(-1, 2).T
    tally = kernels.merge_keys(keys, counts)
    assert list(zip(tally.keys, tally.totals, strict=True)) == sorted(totals.items())
    assert tally.sources.tolist() == list(map(keys.tolist().index, sorted(totals)))
    assert np.array_equal(tally.keys[tally.places], keys)


def spelt(texts):
    return texts.arrow().to_pylist()


@given(st.lists(INT64))
def test_numbers_are_spelt_as_python_spells_them(numbers):
    edges = [sign * 10**n + step for n in range(19) for sign in (1, -1) for step in (0, -1)]
    numbers = [*numbers, *edges, -(2**63), 2**63 - 1]
    assert spelt(kernels.decimal_texts(np.array(numbers))) == list(map(str, numbers))


@given(st.lists(st.lists(st.text(max_size=70)), min_size=1), st.randoms())
def test_texts_are_joined_and_taken(parts, rng):
    texts = [kernels.Texts.of(pa.array(each, pa.large_string())) for each in parts]
    every = [value for each in parts for value in each]
    places = np.array(rng.choices(range(len(every)), k=9) if every else [], np.int64)
    taken = kernels.take_texts(kernels.Texts.joined(texts), places)
    assert spelt(taken) == [every[at] for at in places]


@pytest.mark.parametrize("size", [0, 1, 254, 255, 256, 65_535, 65_536, 200_000])
def test_locate_at_the_edges_of_each_code_width(size):
    rng = np.random.default_rng(size)
    keys = np.sort(rng.choice(2**32, size, replace=False)).astype(np.uint32)
    probes = np.concatenate([keys[::-1], keys + 1, uint32([0, 2**32 - 1])])
    places = {key: place for place, key in enumerate(keys.tolist(), 1)}
    assert kernels.locate(keys, probes).tolist() == [places.get(p, 0) for p in probes.tolist()]


@pytest.mark.parametrize("output", [binary, parquet])
def test_dense_is_rounded_as_nvidia_rounds_it(output):
    spread = np.random.default_rng(0).integers(-(2**31), 2**31, 20_000).tolist()
    raw = [*range(-6, 70_000), -(2**31), 2**31 - 1, *spread]
    found = features(np.array(raw, np.int32).reshape(2, -1), output)
    assert found.ravel().tolist() == [oracle.dense_value(x, output is binary) for x in raw]


@given(st.lists(st.integers(0, 2**40)), st.integers(-(2**70), 2**70))
def test_shuffle_keys_past_32_bits(rows, seed):
    keys = kernels.shuffle_keys(np.array(rows, np.int64), seed)
    assert keys.tolist() == [oracle.shuffle_key(row, seed) for row in rows]


def test_id_types_change_where_nvidias_do():
    assert [id_dtype(n) for n in (126, 127, 32766, 32767)] == ["int8", "int16", "int16", "int32"]


@given(st.lists(st.integers(0, 10**7), min_size=1, max_size=26), st.integers(0, 2**32))
def test_heads_use_the_budget_and_no_more(sizes, budget):
    heads = broadcast_entries(sizes, budget)
    assert all(0 <= head <= size for head, size in zip(heads, sizes, strict=True))
    assert sum(heads) == min(sum(sizes), budget // BROADCAST_ENTRY_BYTES)
