"""A Numba type for 16 float32 lanes, with arithmetic, loads, stores and inlined `exp` and `softplus`.

LLVM maps a vector onto whatever registers the processor has (AVX2, AVX-512, NEON), so kernels written with
it never depend on the auto-vectorizer. Numba's cache watches only the file that defines a kernel: after
editing this one, delete the `__pycache__` directories of the kernels.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

# Its type hints keep the first parameter, the typing context, which callers do not pass.
intrinsic: Any = extending.intrinsic

LANES = 16
LOG2_E = math.log2(math.e)

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)
_ALIGNMENT = 4
_ROUNDING_OFFSET = 1.5 * 2**23 + 127
"""Adding this rounds a float32 to an integer, and leaves that integer's biased exponent in the low bits."""

compile_inline = njit(forceinline=True, error_model="numpy")
"""A decorator for the helper functions of kernels."""


class VectorType(types.Type):
    """The Numba type of `LANES` float32 values."""

    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


vector = VectorType()


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _emit_broadcast(builder: Any, scalar: Any) -> Any:
    undefined = ir.VectorType(scalar.type, LANES)(ir.Undefined)
    first = builder.insert_element(undefined, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, undefined, _INTEGERS(None))


def _emit_vector_cast(context: Any, builder: Any, value: Any, value_type: Any) -> Any:
    if value_type == vector:
        return value
    return _emit_broadcast(builder, context.cast(builder, value, value_type, types.float32))


def _define_lanewise(emit: Callable[..., Any]) -> Any:
    """Make a function of two vectors from a function that emits its code. Scalars are broadcast."""

    @intrinsic
    def function(_: Any, left: Any, right: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pairs = zip(values, signature.args, strict=True)
            return emit(builder, *(_emit_vector_cast(context, builder, *pair) for pair in pairs))

        return vector(left, right), generate_code

    return function


def _define_operator(instruction: str, *operators: Any) -> None:
    function = _define_lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))
    for symbol in operators:
        overload(symbol, jit_options={"forceinline": True})(
            lambda a, b: (lambda a, b: function(a, b)) if vector in (a, b) else None
        )


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv)

# Both propagate a NaN in their first argument.
clamp_min = _define_lanewise(
    lambda builder, x, bound: builder.select(builder.fcmp_ordered(">", bound, x), bound, x)
)
clamp_max = _define_lanewise(
    lambda builder, x, bound: builder.select(builder.fcmp_ordered("<", bound, x), bound, x)
)


@intrinsic
def zeros(_: Any) -> Any:
    """Return a vector of zeros."""
    return vector(), lambda *_: _FLOATS(None)


@intrinsic
def sum_lanes(_: Any, value: Any) -> Any:
    """Sum the lanes pairwise, always in the same order.

    Args:
        _: Numba's typing context, which callers omit.
        value: The vector.
    """

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = values[0]
        while half := lanes.type.count // 2:
            indices = ir.VectorType(ir.IntType(32), half)
            low = builder.shuffle_vector(lanes, lanes, indices(list(range(half))))
            high = builder.shuffle_vector(lanes, lanes, indices(list(range(half, 2 * half))))
            lanes = builder.fadd(low, high)
        return builder.extract_element(lanes, ir.IntType(32)(0))

    return types.float32(value), generate_code


def _emit_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Emit a pointer to `array[index]`, a call's first two arguments. Omitted trailing indices are zero."""
    array_type, index_type = signature.args[:2]
    if isinstance(index_type, types.BaseTuple):
        pairs = list(zip(cgutils.unpack_tuple(builder, values[1]), signature.args[1], strict=True))
    else:
        pairs = [(values[1], index_type)]
    indices = [context.cast(builder, value, value_type, types.intp) for value, value_type in pairs]
    indices += [cgutils.intp_t(0)] * (array_type.ndim - len(indices))
    array = context.make_array(array_type)(context, builder, values[0])
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, indices)
    return builder.bitcast(pointer, _FLOATS.as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Read the `LANES` adjacent floats that start at `array[index]`. Bounds are not checked.

    Args:
        _: Numba's typing context, which callers omit.
        array: A float32 array whose last dimension has a unit stride.
        index: An integer or a tuple. Omitted trailing indices are zero.
    """

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_emit_address(context, builder, signature, values), align=_ALIGNMENT)

    return vector(array, index), generate_code


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write the `LANES` adjacent floats that start at `array[index]`. Bounds are not checked.

    Args:
        _: Numba's typing context, which callers omit.
        array: As for `load`.
        index: As for `load`.
        value: The vector to write.
    """

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _emit_address(context, builder, signature, values), align=_ALIGNMENT)

    return types.void(array, index, value), generate_code


@intrinsic
def accumulate(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Add to the `LANES` adjacent floats that start at `array[index]`. Bounds are not checked.

    Args:
        _: Numba's typing context, which callers omit.
        array: As for `load`.
        index: As for `load`.
        value: The vector to add.
    """

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _emit_address(context, builder, signature, values)
        result = builder.fadd(builder.load(address, align=_ALIGNMENT), values[2], flags=["contract"])
        builder.store(result, address, align=_ALIGNMENT)

    return types.void(array, index, value), generate_code


@intrinsic
def _shift_into_exponent(_: Any, value: Any) -> Any:
    """Return the powers of two whose biased exponents are the low bits of `value`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        shifted = builder.shl(builder.bitcast(values[0], _INTEGERS), _INTEGERS([23] * LANES))
        return builder.bitcast(shifted, _FLOATS)

    return vector(value), generate_code


@compile_inline
def exp2(x: Any) -> Any:
    """Compute 2 ** x to a relative error of 3e-7: exactly 1 at 0, 0 below -126.5, infinite above 127.5."""
    x = clamp_max(clamp_min(x, -127.0), 128.0)
    rounded = x + _ROUNDING_OFFSET
    remainder = x - (rounded - _ROUNDING_OFFSET)
    series = 0.00132647269 * remainder + 0.00967151266
    series = (series * remainder + 0.0555073374) * remainder + 0.240222421
    series = (series * remainder + 0.693146978) * remainder + 1.0
    return series * _shift_into_exponent(rounded)


@compile_inline
def sigmoid(x: Any) -> Any:
    """Compute 1 / (1 + exp(-x))."""
    return 1.0 / (1.0 + exp2(x * -LOG2_E))


@compile_inline
def silu_derivative(x: Any) -> Any:
    """Compute the derivative of `x * sigmoid(x)`."""
    gate = sigmoid(x)
    return gate * (1.0 + x * (1.0 - gate))


@compile_inline
def softplus(x: Any) -> Any:
    """Compute max(x, 0) + log(1 + e) with e = exp(-|x|), using the series of 2 artanh(e / (2 + e))."""
    exponential = exp2(clamp_max(x, 0.0 - x) * LOG2_E)
    ratio = exponential / (2.0 + exponential)
    square = ratio * ratio
    series = (2 / 13 * square + 2 / 11) * square + 2 / 9
    series = ((series * square + 2 / 7) * square + 2 / 5) * square + 2 / 3
    return clamp_min(x, 0.0) + ratio * (series * square + 2.0)
