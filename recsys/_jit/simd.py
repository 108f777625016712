"""A SIMD vector of 16 float32 lanes for compiled code.

Numba unrolls a loop of this length instead of vectorising it, which makes a kernel several times
slower. LLVM maps the type below to the vector instructions of the target processor. The functions
of this module can be called only from compiled code, and check no bounds.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

VECTOR_WIDTH = 16
HALF_WIDTH = VECTOR_WIDTH // 2
Vector = Any
"""The annotation for a vector. `+`, `-`, `*` and `/` apply lane by lane and broadcast scalars."""

_INT32 = ir.IntType(32)
_LLVM_VECTOR = ir.VectorType(ir.FloatType(), VECTOR_WIDTH)
_LLVM_FLOAT64_VECTOR = ir.VectorType(ir.DoubleType(), VECTOR_WIDTH)
_LLVM_MASK = ir.VectorType(_INT32, VECTOR_WIDTH)
_ALLOW_FMA = ("contract",)
_define_intrinsic: Callable[[Any], Callable[..., Any]] = intrinsic
_declare_function: Callable[..., Any] = cgutils.get_or_insert_function


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Float32x16")


VECTOR_TYPE = _VectorType()
"""The numba type of a vector, for intrinsics in other modules."""
register_model(_VectorType)(partial(models.PrimitiveModel, be_type=_LLVM_VECTOR))


def _emit_broadcast(context: Any, builder: Any, value: Any, value_type: Any) -> Any:
    if value_type == VECTOR_TYPE:
        return value
    scalar = context.cast(builder, value, value_type, types.float32)
    first_lane = builder.insert_element(_LLVM_VECTOR(ir.Undefined), scalar, _INT32(0))
    return builder.shuffle_vector(first_lane, first_lane, _LLVM_MASK(None))


def _emit_shuffle(builder: Any, left: Any, right: Any, get_source: Callable[[int], int]) -> Any:
    """Emit the vector whose lane k is element `get_source(k)` of `left` followed by `right`."""
    sources = [get_source(lane) for lane in range(VECTOR_WIDTH)]
    return builder.shuffle_vector(left, right, _LLVM_MASK(sources))


def _emit_join(first_lane: int, builder: Any, left: Any, right: Any) -> Any:
    return _emit_shuffle(builder, left, right, lambda lane: first_lane + lane + (lane & HALF_WIDTH))


def _emit_address(
    context: Any, builder: Any, signature: Any, arguments: Any, vector_type: Any = _LLVM_VECTOR
) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(builder.bitcast(data, vector_type.as_pointer()), [arguments[1]])


def _emit_select(comparison: str, builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(comparison, left, right), left, right)


def _emit_clip(builder: Any, vector: Any, limit: Any) -> Any:
    return _emit_select(
        ">", builder, _emit_select("<", builder, vector, limit), builder.fneg(limit)
    )


def _emit_less(builder: Any, left: Any, right: Any) -> Any:
    return builder.uitofp(builder.fcmp_ordered("<", left, right), _LLVM_VECTOR)


def _register_binary(function: Callable[..., Any], emit: Callable[[Any, Any, Any], Any]) -> None:
    """Define `function` for two vectors, and for a vector and a scalar in either order."""

    def get_result_type(left: Any, right: Any) -> Any:
        return VECTOR_TYPE if VECTOR_TYPE in (left, right) else None

    def lower(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        pairs = zip(operands, signature.args, strict=True)
        return emit(builder, *(_emit_broadcast(context, builder, *pair) for pair in pairs))

    type_callable(function)(lambda context: get_result_type)
    for operand_types in (
        (_VectorType, _VectorType),
        (_VectorType, types.Number),
        (types.Number, _VectorType),
    ):
        lower_builtin(function, *operand_types)(lower)  # type: ignore[no-untyped-call]


def clip_vector(vector: Vector, limit: Vector | float) -> Vector:
    """Return each lane clipped to [−limit, limit]."""
    raise NotImplementedError("clip_vector can be called only from compiled code")


def select_maximum(left: Vector | float, right: Vector | float) -> Vector:
    """Return the greater operand in each lane, or `right` where either is NaN."""
    raise NotImplementedError("select_maximum can be called only from compiled code")


def compare_less(left: Vector | float, right: Vector | float) -> Vector:
    """Return 1 in each lane where `left < right`, and 0 elsewhere."""
    raise NotImplementedError("compare_less can be called only from compiled code")


def join_low_halves(left: Vector, right: Vector) -> Vector:
    """Return lanes 0 to 7 of `left`, followed by those of `right`."""
    raise NotImplementedError("join_low_halves can be called only from compiled code")


def join_high_halves(left: Vector, right: Vector) -> Vector:
    """Return lanes 8 to 15 of `left`, followed by those of `right`."""
    raise NotImplementedError("join_high_halves can be called only from compiled code")


_register_binary(join_low_halves, partial(_emit_join, 0))
_register_binary(join_high_halves, partial(_emit_join, HALF_WIDTH))
_register_binary(clip_vector, _emit_clip)
_register_binary(select_maximum, partial(_emit_select, ">"))
_register_binary(compare_less, _emit_less)
_register_binary(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=_ALLOW_FMA))
_register_binary(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=_ALLOW_FMA))
_register_binary(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=_ALLOW_FMA))
_register_binary(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))


@_define_intrinsic
def load_vector(typing_context: Any, array: Any, row: Any) -> Any:
    """Return elements 16·row to 16·row + 15 of a contiguous float32 array."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_emit_address(context, builder, signature, arguments), align=4)

    return VECTOR_TYPE(array, types.intp), lower


@_define_intrinsic
def load_differences(typing_context: Any, array: Any, row: Any, origin: Any) -> Any:
    """Return 16 elements of a float64 array minus `origin`, rounded after the subtraction."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _emit_address(context, builder, signature, arguments, _LLVM_FLOAT64_VECTOR)
        values = builder.load(address, align=4)
        first_lane = builder.insert_element(values.type(ir.Undefined), arguments[2], _INT32(0))
        origins = builder.shuffle_vector(first_lane, first_lane, _LLVM_MASK(None))
        return builder.fptrunc(builder.fsub(values, origins), _LLVM_VECTOR)

    return VECTOR_TYPE(array, types.intp, types.float64), lower


@_define_intrinsic
def add_to_float64(typing_context: Any, array: Any, row: Any, vector: Any) -> Any:
    """Add `vector` to elements 16·row to 16·row + 15 of a contiguous float64 array."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _emit_address(context, builder, signature, arguments, _LLVM_FLOAT64_VECTOR)
        terms = builder.fpext(arguments[2], _LLVM_FLOAT64_VECTOR)
        builder.store(builder.fadd(builder.load(address, align=4), terms), address, align=4)

    return types.none(array, types.intp, VECTOR_TYPE), lower


@_define_intrinsic
def store_vector(typing_context: Any, array: Any, row: Any, vector: Any) -> Any:
    """Write `vector` to the elements that `load_vector(array, row)` reads."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _emit_address(context, builder, signature, arguments), align=4)

    return types.none(array, types.intp, VECTOR_TYPE), lower


@_define_intrinsic
def prefetch_vector(typing_context: Any, array: Any, row: Any) -> Any:
    """Prefetch the cache line at which `load_vector(array, row)` starts. Never faults."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer_type = ir.IntType(8).as_pointer()
        function_type = ir.FunctionType(ir.VoidType(), [pointer_type, _INT32, _INT32, _INT32])
        function = _declare_function(builder.module, function_type, "llvm.prefetch.p0")
        address = _emit_address(context, builder, signature, arguments)
        for_reading, high_locality, data_cache = _INT32(0), _INT32(3), _INT32(1)
        pointer = builder.bitcast(address, pointer_type)
        builder.call(function, [pointer, for_reading, high_locality, data_cache])

    return types.none(array, types.intp), lower


@_define_intrinsic
def broadcast_scalar(typing_context: Any, scalar: Any) -> Any:
    """Return the vector that has `scalar` in every lane."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_broadcast(context, builder, arguments[0], scalar)

    return VECTOR_TYPE(scalar), lower


@_define_intrinsic
def set_lane(typing_context: Any, vector: Any, lane: Any, scalar: Any) -> Any:
    """Return `vector` with one lane replaced. A scalar store would stall the next vector load."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.insert_element(arguments[0], arguments[2], arguments[1])

    return VECTOR_TYPE(VECTOR_TYPE, types.intp, types.float32), lower


@_define_intrinsic
def pack_vector(typing_context: Any, scalars: Any) -> Any:
    """Return the vector of a tuple of 16 scalars, which may differ in type."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = _LLVM_VECTOR(ir.Undefined)
        for lane, scalar_type in zip(range(VECTOR_WIDTH), scalars, strict=True):
            scalar = builder.extract_value(arguments[0], lane)
            scalar = context.cast(builder, scalar, scalar_type, types.float32)
            vector = builder.insert_element(vector, scalar, _INT32(lane))
        return vector

    return VECTOR_TYPE(scalars), lower


@_define_intrinsic
def compute_vector_sqrt(typing_context: Any, vector: Any) -> Any:
    """Return the square root of each lane."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(_LLVM_VECTOR, [_LLVM_VECTOR])
        name = f"llvm.sqrt.v{VECTOR_WIDTH}f32"
        return builder.call(_declare_function(builder.module, function_type, name), arguments)

    return VECTOR_TYPE(VECTOR_TYPE), lower


@_define_intrinsic
def sum_vector(typing_context: Any, vector: Any) -> Any:
    """Return the sum of the lanes, added in the same order on every processor."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums = arguments[0]
        for stride in (8, 4, 2, 1):
            swapped = _emit_shuffle(builder, sums, sums, partial(operator.xor, stride))
            sums = builder.fadd(sums, swapped)
        return builder.extract_element(sums, _INT32(0))

    return types.float32(VECTOR_TYPE), lower


def _emit_pair_sums(builder: Any, left: Any, right: Any, stride: int) -> Any:
    """Add lanes k and k ^ stride: those of `right` where k & stride is set, else of `left`."""

    def get_source(lane: int) -> int:
        return lane + VECTOR_WIDTH * bool(lane & stride)

    first = _emit_shuffle(builder, left, right, get_source)
    second = _emit_shuffle(builder, left, right, lambda lane: get_source(lane) ^ stride)
    return builder.fadd(first, second)


def _emit_row_sums(
    row_count: int, context: Any, builder: Any, signature: Any, arguments: Any
) -> Any:
    address = _emit_address(context, builder, signature, arguments)
    rows = [builder.load(builder.gep(address, [_INT32(row)]), align=4) for row in range(row_count)]
    while stride := len(rows) // 2:
        rows = [
            _emit_pair_sums(builder, rows[row], rows[row + stride], stride) for row in range(stride)
        ]
    return rows[0]


@_define_intrinsic
def sum_rows(typing_context: Any, array: Any, first_row: Any) -> Any:
    """Return the vector whose lane k is `sum_vector(load_vector(array, first_row + k))`.

    It needs about a third of the instructions of 16 separate sums.
    """
    return VECTOR_TYPE(array, types.intp), partial(_emit_row_sums, VECTOR_WIDTH)


@_define_intrinsic
def sum_half_rows(typing_context: Any, array: Any, first_row: Any) -> Any:
    """Return the vector whose lanes k and k + 8 sum the two halves of row `first_row + k`."""
    return VECTOR_TYPE(array, types.intp), partial(_emit_row_sums, HALF_WIDTH)
