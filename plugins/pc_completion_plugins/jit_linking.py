"""Calls between compiled kernels by symbol.

Numba's own calls copy the callee into the caller and optimise it again, so the compile time of a kernel would
grow with everything that it calls. Here each kernel is compiled once per signature.
"""

import hashlib
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import binding
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin


class Callee(NamedTuple):
    """A `compile_serial` function, with the Numba types of its arguments."""

    function: Any
    argument_types: tuple[Any, ...]


_callees: dict[str, Callee] = {}


def link_callee(callee: Callee) -> tuple[str, Any]:
    """Compile or load `callee`, and define its symbol. Return the symbol's name and the return type."""
    function, argument_types = callee
    function.dispatcher.compile(argument_types)
    result = function.dispatcher.overloads[argument_types]
    digest = hashlib.sha256(repr((function.__module__, argument_types)).encode()).hexdigest()[:16]
    symbol = f"{function.__name__}.{digest}"
    binding.add_symbol(symbol, result.library.get_pointer_to_function(result.fndesc.llvm_func_name))
    _callees[symbol] = callee
    return symbol, result.signature.return_type


def find_callees(object_code: bytes) -> list[Callee]:
    """Return the callees whose symbols must be defined before `object_code` is loaded."""
    return [callee for symbol, callee in _callees.items() if symbol.encode() in object_code]


def _simplify_type(argument_type: Any) -> Any:
    """Literals and optional values would each compile the callee again."""
    return types.unliteral(argument_type.type if isinstance(argument_type, types.Optional) else argument_type)


def register_callee(function: Callable[..., Any]) -> None:
    """Make calls to `function` in compiled code run the machine code of `function.dispatcher`."""
    parameters = inspect.signature(function)

    class CallTemplate(AbstractTemplate):
        key = function

        def generic(self, arguments: Any, keywords: Any) -> Any:
            argument_types = tuple(map(_simplify_type, parameters.bind(*arguments, **keywords).args))
            _, return_type = link_callee(Callee(function, argument_types))
            return signature(return_type, *argument_types).replace(pysig=parameters)

    infer_global(function, types.Function(CallTemplate))

    @lower_builtin(function, types.VarArg(types.Any))
    def emit_call(context: Any, builder: Any, call: Any, values: Any) -> Any:
        symbol, _ = link_callee(Callee(function, tuple(call.args)))
        convention, return_type = context.call_conv, call.return_type
        declaration = cgutils.get_or_insert_function(
            builder.module, convention.get_function_type(return_type, call.args), symbol
        )
        status, result = convention.call_function(builder, declaration, return_type, call.args, values)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        if isinstance(return_type, types.Optional):
            missing = context.make_optional_none(builder, return_type.type)
            present = context.make_optional_value(builder, return_type.type, result)
            return builder.select(status.is_none, missing, present)
        return result
