"""The compiled parser against the general one."""

import random

import numpy as np
import pytest

from sparkfit.preprocess.compiled.criteo_text import parse
from sparkfit.preprocess.input.criteo.columns import from_lines
from sparkfit.preprocess.input.layout import Layout

# The neighbours of the digits and of both ranges of hex letters are among them.
NOISE = [b"", *(bytes([byte]) for byte in b'\t,\n\r-+. "09afAF/:`g@G\0\xb0\xff')]


def line(rng, separator):
    sizes = (min(10 ** rng.randint(1, 10), 2**31) for _ in range(13))
    numbers = (rng.choice(["", -1, rng.randrange(n), -rng.randrange(n)]) for n in sizes)
    hashes = (rng.choice(["", "{:08x}", "{:08X}"]).format(rng.getrandbits(32)) for _ in range(26))
    fields = [rng.randrange(2), *numbers, *hashes]
    return (separator.join(map(str, fields)) + rng.choice(["\n", "\r\n"])).encode()


def both(data, separator, after):
    text = np.frombuffer(bytearray(data + after), np.uint8)
    bounds = np.append(0, np.flatnonzero(text[: len(data)] == ord("\n")) + 1)
    general, faults = from_lines(text, bounds, Layout(tuple(range(40)), 40, (), separator))
    return parse(text, len(data), ord(separator)), general, faults


def values(rows):
    return [each.tolist() for each in (rows.labels, rows.dense, rows.hashes, rows.present)]


@pytest.mark.parametrize("separator", "\t, ")
def test_it_takes_every_clean_block(separator):
    rng = random.Random(0)
    data = b"".join(line(rng, separator) for _ in range(500))
    compiled, general, _ = both(data, separator, b"abcdef0\n" * 8)
    assert values(compiled) == values(general)


@pytest.mark.parametrize("separator", "\t,")
def test_whatever_it_takes_the_general_parser_reads_alike(separator):
    rng, taken = random.Random(1), 0
    for _ in range(4000):
        data = bytearray(line(rng, separator) + line(rng, separator))
        for _ in range(rng.randint(1, 2)):
            at = rng.randrange(len(data) - 1)
            data[at : min(at + rng.randrange(3), len(data) - 1)] = rng.choice(NOISE)
        text = np.frombuffer(data + rng.choice(NOISE[1:]) * 64, np.uint8)
        if parse(text, len(data), ord(separator)):
            compiled, general, faults = both(data, separator, text[-64:].tobytes())
            assert (values(compiled), faults) == (values(general), {}), data
            taken += 1
    assert 100 < taken < 2000


@pytest.mark.parametrize("number", [2**31, -(2**31), 10**10, 2**64 + 1, "-", "1-", "12345678x"])
def test_it_leaves_a_number_that_is_no_int32(number):
    data = "\t".join(["1", str(number), *[""] * 38]).encode() + b"\n"
    compiled, _, faults = both(data, "\t", bytes(64))
    assert (compiled, list(faults)) == (None, [0])
