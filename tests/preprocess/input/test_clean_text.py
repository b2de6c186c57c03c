"""The compiled parser against the general one."""

import random

import numpy as np
import pytest

from sparkfit.preprocess.input.criteo import clean_text
from sparkfit.preprocess.input.criteo.columns import from_lines
from sparkfit.preprocess.input.layout import Layout

# The neighbours of the digits and of both ranges of hex letters are among them.
NOISE = [b"", *(bytes([byte]) for byte in b'\t,\n\r-+. "09afAF/:`g@G\0\xb0\xff')]


def line(rng, separator):
    numbers = (rng.choice(["", -1, rng.randrange(10 ** rng.randint(1, 9))]) for _ in range(13))
    hashes = (rng.choice(["", "{:08x}", "{:08X}"]).format(rng.getrandbits(32)) for _ in range(26))
    fields = [rng.randrange(2), *numbers, *hashes]
    return (separator.join(map(str, fields)) + rng.choice(["\n", "\r\n"])).encode()


def both(data, separator, after):
    text = np.frombuffer(bytearray(data + after), np.uint8)
    bounds = np.append(0, np.flatnonzero(text[: len(data)] == ord("\n")) + 1)
    general, faults = from_lines(text, bounds, Layout(tuple(range(40)), 40, (), separator))
    return clean_text.parse(text, len(bounds) - 1, ord(separator)), general, faults


def values(rows):
    return [each.tolist() for each in (rows.labels, rows.dense, rows.hashes, rows.present)]


@pytest.mark.parametrize("separator", "\t, ")
def test_it_takes_every_clean_block(separator):
    rng = random.Random(0)
    data = b"".join(line(rng, separator) for _ in range(500))
    compiled, general, _ = both(data, separator, b"abcdef01")
    assert values(compiled) == values(general)


@pytest.mark.parametrize("separator", "\t,")
def test_whatever_it_takes_the_general_parser_reads_alike(separator):
    rng, taken = random.Random(1), 0
    for _ in range(4000):
        data = bytearray(line(rng, separator) + line(rng, separator))
        for _ in range(rng.randint(1, 2)):
            at = rng.randrange(len(data) - 1)
            data[at : min(at + rng.randrange(3), len(data) - 1)] = rng.choice(NOISE)
        text = np.frombuffer(data + rng.choice(NOISE[1:]) * 8, np.uint8)
        if clean_text.parse(text, data.count(b"\n"), ord(separator)):
            compiled, general, faults = both(data, separator, text[-8:].tobytes())
            assert (values(compiled), faults) == (values(general), {}), data
            taken += 1
    assert 100 < taken < 2000
