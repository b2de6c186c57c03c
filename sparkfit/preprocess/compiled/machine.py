"""How a loop is compiled, and the machine's instructions for which Python has no words.

Nothing here checks bounds.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from sparkfit.preprocess.compiled import STRIDE
from sparkfit.preprocess.compiled.cache import Cache
from sparkfit.preprocess.output.layout import Array

F = TypeVar("F", bound=Callable[..., Any])

_AT_ONCE = 16


def loop(function: F) -> F:
    """Compile a function when it is first called, and keep the result for later runs."""
    # A call that is not inlined counts its arrays' references, with atomic instructions.
    compiled = njit(function, nogil=True, forceinline=True, error_model="numpy")
    compiled._cache = Cache(function)
    return cast(F, compiled)


def _pointer(context: Any, builder: Any, kind: Any, array: Any, at: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [at])


def _load(kind: Any, context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    pointer = _pointer(context, builder, signature.args[0], *arguments[:2])
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1)


@intrinsic
def word(typing: Any, data: Any, at: Any) -> Any:
    """The 8 bytes from `at` on, as a little-endian uint64."""
    return types.uint64(data, types.int64), partial(_load, ir.IntType(64))


@intrinsic
def half_word(typing: Any, data: Any, at: Any) -> Any:
    """The 4 bytes from `at` on, as a little-endian uint32."""
    return types.uint32(data, types.int64), partial(_load, ir.IntType(32))


@intrinsic
def matches(typing: Any, data: Any, at: Any, byte: Any) -> Any:
    """A uint64 with a bit for each of the STRIDE bytes from `at` on, set if it equals `byte`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, index = ir.VectorType(ir.IntType(8), STRIDE), ir.IntType(32)
        first = builder.insert_element(vector(None), arguments[2], index(0))
        repeated = builder.shuffle_vector(first, first, ir.VectorType(index, STRIDE)(None))
        found = _load(vector, context, builder, signature, arguments)
        return builder.bitcast(builder.icmp_unsigned("==", found, repeated), ir.IntType(STRIDE))

    return types.uint64(data, types.int64, types.uint8), build


@intrinsic
def _lowest_bit(typing: Any, bits: Any) -> Any:
    """The place of the lowest bit that is set."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return types.int64(types.uint64), build


@intrinsic
def ones(typing: Any, bits: Any) -> Any:
    """How many bits are set."""
    return types.int64(types.uint64), lambda context, builder, _, given: builder.ctpop(given[0])


@loop
def put_places(bits: Any, start: int, out: Array) -> Any:
    """List the set bits' places, plus `start`, and return how many. `out` must hold STRIDE."""
    count = ones(bits)
    for first in range(0, count, _AT_ONCE):  # The end of an exact loop would be mispredicted.
        for place in range(_AT_ONCE):
            out[np.uint64(first + place)] = start + _lowest_bit(bits)
            bits &= bits - np.uint64(1)
    return count


@intrinsic
def copy(typing: Any, target: Any, to: Any, source: Any, at: Any, size: Any) -> Any:
    """`target[to : to + size] = source[at : at + size]`, for bytes."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        to, at = (_pointer(context, builder, signature.args[n], *arguments[n:][:2]) for n in (0, 2))
        cgutils.raw_memcpy(builder, to, at, arguments[4], 1)
        return context.get_dummy_value()

    return types.void(target, types.int64, source, types.int64, types.int64), build
