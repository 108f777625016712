"""Vector operations on bytes and float bits, and a vectorised top-k threshold.

A quad is four consecutive float32 values. These functions check no bounds.
"""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from recsys._jit.compile import kernel_helper
from recsys._jit.simd import (
    VECTOR_TYPE,
    VECTOR_WIDTH,
    broadcast_scalar,
    compare_less,
    load_vector,
    sum_vector,
)
from recsys._utils.arrays import Float32Array

_INT32 = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), VECTOR_WIDTH)
_INTEGERS = ir.VectorType(_INT32, VECTOR_WIDTH)
_QUAD = ir.VectorType(ir.FloatType(), 4)
_QUAD_INDICES = ir.VectorType(_INT32, 4)
_MANTISSA_RANGE = 2.0**23
_EXPONENT_BIAS = 127.0
_define_intrinsic: Callable[[Any], Callable[..., Any]] = intrinsic

MAX_EXPONENT = 80.0
"""`find_threshold` expects positive values within 2 ** ±MAX_EXPONENT."""


def _fill(vector_type: Any, value: float) -> Any:
    return vector_type([value] * vector_type.count)


@_define_intrinsic
def approximate_log2(typing_context: Any, vector: Any) -> Any:
    """Return log2 of each positive lane, interpolated linearly between powers of two."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.sitofp(builder.bitcast(arguments[0], _INTEGERS), _FLOATS)
        exponents = builder.fmul(bits, _fill(_FLOATS, 1 / _MANTISSA_RANGE))
        return builder.fsub(exponents, _fill(_FLOATS, _EXPONENT_BIAS))

    return VECTOR_TYPE(VECTOR_TYPE), lower


@_define_intrinsic
def approximate_exp2(typing_context: Any, vector: Any) -> Any:
    """Return the inverse of `approximate_log2`, for lanes within ±126."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        exponents = builder.fadd(arguments[0], _fill(_FLOATS, _EXPONENT_BIAS))
        bits = builder.fmul(exponents, _fill(_FLOATS, _MANTISSA_RANGE))
        return builder.bitcast(builder.fptosi(bits, _INTEGERS), _FLOATS)

    return VECTOR_TYPE(VECTOR_TYPE), lower


@_define_intrinsic
def unpack_bytes(typing_context: Any, word: Any) -> Any:
    """Return the vector whose lane k is byte k % 4 of the 32-bit `word`, lowest byte first."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first_lane = builder.insert_element(_INTEGERS(ir.Undefined), arguments[0], _INT32(0))
        words = builder.shuffle_vector(first_lane, first_lane, _INTEGERS(None))
        shifted = builder.lshr(words, _INTEGERS([8 * (lane % 4) for lane in range(VECTOR_WIDTH)]))
        return builder.sitofp(builder.and_(shifted, _fill(_INTEGERS, 255)), _FLOATS)

    return VECTOR_TYPE(types.int32), lower


@_define_intrinsic
def pack_bytes(typing_context: Any, vector: Any) -> Any:
    """Return the word that holds the first four lanes, which must be in [0, 256), truncated."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integers = builder.fptosi(_emit_first_quad(builder, arguments[0]), _QUAD_INDICES)
        return builder.bitcast(builder.trunc(integers, ir.VectorType(ir.IntType(8), 4)), _INT32)

    return types.int32(VECTOR_TYPE), lower


def _emit_first_quad(builder: Any, vector: Any) -> Any:
    return builder.shuffle_vector(vector, vector, _QUAD_INDICES([0, 1, 2, 3]))


def _emit_quad_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(builder.bitcast(data, _QUAD.as_pointer()), [arguments[1]])


@_define_intrinsic
def load_quad(typing_context: Any, array: Any, index: Any) -> Any:
    """Return quad `index` of a contiguous float32 array, repeated four times."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        quad = builder.load(_emit_quad_address(context, builder, signature, arguments), align=4)
        lanes = _INTEGERS([lane % 4 for lane in range(VECTOR_WIDTH)])
        return builder.shuffle_vector(quad, quad, lanes)

    return VECTOR_TYPE(array, types.intp), lower


@_define_intrinsic
def add_to_quad(typing_context: Any, array: Any, index: Any, vector: Any) -> Any:
    """Add the first four lanes of `vector` to quad `index` of a contiguous float32 array."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _emit_quad_address(context, builder, signature, arguments)
        total = builder.fadd(
            builder.load(address, align=4), _emit_first_quad(builder, arguments[2])
        )
        builder.store(total, address, align=4)

    return types.none(array, types.intp, VECTOR_TYPE), lower


@kernel_helper
def count_vectors(value_count: int) -> int:
    """Return the number of vectors that hold `value_count` values."""
    return (value_count + VECTOR_WIDTH - 1) // VECTOR_WIDTH


@kernel_helper
def find_threshold(values: Float32Array, vector_count: int, count: int, slack: int) -> float:
    """Return a threshold that `count` to `count + slack` of the values exceed, by bisection.

    More exceed it if they are tied, and fewer if fewer are positive.
    """
    low, high = 2.0 ** -(MAX_EXPONENT + 1), 2.0 ** (MAX_EXPONENT + 1)
    for _ in range(28):
        middle = math.sqrt(low * high)
        counts = broadcast_scalar(0)
        for index in range(vector_count):
            counts = counts + compare_less(middle, load_vector(values, index))
        excess = sum_vector(counts) - count
        if excess < 0:
            high = middle
        else:
            low = middle
            if excess <= slack:
                break
    return low
