"""A float32 vector type for Numba, whose auto-vectoriser handles neither arg-max nor register tiles.

LLVM maps it to AVX-512, AVX2 or NEON. `+`, `-` and `*` round like scalars; only `multiply_add` is fused.
Offsets count elements from the start of a contiguous float32 array, with no bounds check.
The comparisons return a bit mask with one bit per lane.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

# A vector spans two hardware registers, to hide instruction latency.
LANES = 32 if binding.get_host_cpu_features().get("avx512f") else 16

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(f"float32x{LANES}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


_vector = _VectorType()
_floats = types.float32[::1]


def _define_intrinsic(signature: Any, emit: Callable[..., Any]) -> Any:
    """Define a Numba intrinsic whose body is the IR from `emit(builder, *arguments)`."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        values = [
            context.make_array(value_type)(context, builder, value).data if value_type == _floats else value
            for value_type, value in zip(signature.args, arguments, strict=True)
        ]
        result = emit(builder, *values)
        return context.get_dummy_value() if signature.return_type == types.void else result

    definition = signature, generate
    by_arity = [
        lambda context, a: definition,
        lambda context, a, b: definition,
        lambda context, a, b, c: definition,
        lambda context, a, b, c, d: definition,
    ]
    return intrinsic(by_arity[len(signature.args) - 1])


def _emit_call(builder: Any, name: str, result_type: Any, *arguments: Any, **flags: Any) -> Any:
    function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, function_type, name), arguments, **flags
    )


def _emit_address(builder: Any, data: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), _FLOATS.as_pointer())


def _emit_splat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_FLOATS(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


def _emit_store(builder: Any, data: Any, offset: Any, value: Any) -> None:
    """The fence stops LLVM from lowering a stored minimum to a masked store, which is slow on Zen 3."""
    fenced = _emit_call(builder, f"llvm.arithmetic.fence.v{LANES}f32", _FLOATS, value)
    builder.store(fenced, _emit_address(builder, data, offset), align=4)


def _emit_select_where_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


def _define_comparison(comparison: str) -> Any:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(comparison, a, b), ir.IntType(LANES))
        return builder.zext(bits, ir.IntType(64))

    return _define_intrinsic(types.int64(_vector, _vector), emit)


def _define_reduction(name: str) -> Any:
    function = f"llvm.vector.reduce.{name}.v{LANES}f32"
    return _define_intrinsic(
        types.float32(_vector),
        lambda builder, a: _emit_call(builder, function, ir.FloatType(), a, fastmath=("nnan",)),
    )


def _emit_multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return _emit_call(builder, f"llvm.fmuladd.v{LANES}f32", _FLOATS, a, b, c)


def _emit_exp(builder: Any, x: Any) -> Any:
    """e^x for x <= 0, as 2^n e^r with |r| <= ln(2) / 2."""

    def create_constant(value: float) -> Any:
        return _FLOATS([value] * LANES)

    x = _emit_select_where_less(builder, x, create_constant(-87.0), create_constant(-87.0), x)
    n = _emit_call(
        builder, f"llvm.rint.v{LANES}f32", _FLOATS, builder.fmul(x, create_constant(1.4426950408889634))
    )
    remainder = _emit_multiply_add(builder, n, create_constant(-0.6931471805599453), x)
    series = create_constant(1 / 720)
    for coefficient in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = _emit_multiply_add(builder, series, remainder, create_constant(coefficient))
    exponent = builder.add(builder.fptosi(n, _INTEGERS), _INTEGERS([127] * LANES))
    return builder.fmul(series, builder.bitcast(builder.shl(exponent, _INTEGERS([23] * LANES)), _FLOATS))


_binary = _vector(_vector, _vector)

load = _define_intrinsic(
    _vector(_floats, types.intp),
    lambda builder, data, offset: builder.load(_emit_address(builder, data, offset), align=4, typ=_FLOATS),
)
load_splat = _define_intrinsic(
    _vector(_floats, types.intp),
    lambda builder, data, offset: _emit_splat(builder, builder.load(builder.gep(data, [offset]))),
)
store = _define_intrinsic(types.void(_floats, types.intp, _vector), _emit_store)
splat = _define_intrinsic(_vector(types.float32), _emit_splat)
create_range = _define_intrinsic(
    _vector(types.float32),
    lambda builder, first: builder.fadd(_emit_splat(builder, first), _FLOATS(list(range(LANES)))),
)
multiply_add = _define_intrinsic(_vector(_vector, _vector, _vector), _emit_multiply_add)
exp = _define_intrinsic(_vector(_vector), _emit_exp)
select_where_less = _define_intrinsic(_vector(_vector, _vector, _vector, _vector), _emit_select_where_less)
minimum = _define_intrinsic(_binary, lambda builder, a, b: _emit_select_where_less(builder, a, b, a, b))
maximum = _define_intrinsic(_binary, lambda builder, a, b: _emit_select_where_less(builder, a, b, b, a))
reduce_min = _define_reduction("fmin")
reduce_max = _define_reduction("fmax")
reduce_sum = _define_intrinsic(
    types.float32(_vector),
    lambda builder, a: _emit_call(
        builder,
        f"llvm.vector.reduce.fadd.v{LANES}f32",
        ir.FloatType(),
        ir.FloatType()(0),
        a,
        fastmath=("reassoc",),
    ),
)
compare_less = _define_comparison("<")
compare_less_or_equal = _define_comparison("<=")
count_bits = _define_intrinsic(types.int64(types.int64), lambda builder, bits: builder.ctpop(bits))
count_trailing_zeros = _define_intrinsic(
    types.int64(types.int64), lambda builder, bits: builder.cttz(bits, ir.IntType(1)(1))
)


def _overload_arithmetic(python_operator: Any, opcode: str) -> None:
    instruction = _define_intrinsic(_binary, lambda builder, a, b: getattr(builder, opcode)(a, b))

    def apply_instruction(a: Any, b: Any) -> Any:
        return instruction(a, b)

    @overload(python_operator)
    def select(a: Any, b: Any) -> Any:
        return apply_instruction if a == _vector and b == _vector else None


_overload_arithmetic(operator.add, "fadd")
_overload_arithmetic(operator.sub, "fsub")
_overload_arithmetic(operator.mul, "fmul")
_overload_arithmetic(operator.truediv, "fdiv")


def _emit_squared_norm(builder: Any, x: Any, y: Any, z: Any) -> Any:
    return builder.fadd(builder.fadd(builder.fmul(x, x), builder.fmul(y, y)), builder.fmul(z, z))


compute_squared_norm = _define_intrinsic(_vector(_vector, _vector, _vector), _emit_squared_norm)
