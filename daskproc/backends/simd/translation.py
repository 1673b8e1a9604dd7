"""Turning a kernel into machine code with Numba. No other module imports Numba.

The kernel is wrapped in a `cfunc` with the signature that `loader` calls. Its LLVM code, from
`inspect_llvm`, becomes an object file that needs nothing of Numba's when it runs.

Numba's documented extension interface does all of that. Its internal names are used in one place,
`_HelperCompiler`, which only saves time.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import extending, types
from numba.core.codegen import CPUCodeLibrary
from numba.core.compiler import Compiler

from daskproc.backends.simd import vector as v
from daskproc.backends.simd.helpers import Helper
from daskproc.backends.simd.loader import ENTRY, RAISED, Parameter, target_machine

# Kernels allocate nothing and never divide by zero, so they need neither reference counts nor
# error checks.
_OPTIONS = {"error_model": "numpy", "_nrt": False}
# Functions with these prefixes are missing from a process that has not imported Numba.
_RUNTIME_PREFIXES = ("numba_", "NRT_", "Py", "_Py", "__svml_")


def machine_code(
    kernel: Any, parameters: Sequence[Parameter], constants: dict[str, int | str]
) -> bytes:
    """An object file whose one public function is `loader.ENTRY`."""
    while v.UNREGISTERED:
        _register(v.UNREGISTERED.pop())
    variant = FunctionType(kernel.__code__, kernel.__globals__ | constants)
    with _compiler_enabled():
        entry = _entry(Helper(variant, is_inlined=False), parameters)
    module = llvm.parse_assembly(entry.inspect_llvm())
    module.get_function(entry.native_name).name = ENTRY
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != ENTRY:
            symbol.linkage = "internal"
    machine = target_machine()
    _drop_unused(module, machine)
    needed = [each.name for each in module.functions if each.name.startswith(_RUNTIME_PREFIXES)]
    if needed:
        raise TypeError(f"the kernel {kernel.__name__} needs Numba's run time: {', '.join(needed)}")
    return machine.emit_object(module)


@contextmanager
def _compiler_enabled() -> Iterator[None]:
    """Users set NUMBA_DISABLE_JIT to debug their functions. Our kernels cannot run as Python."""
    was_disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, 0
    try:
        yield
    finally:
        numba.config.DISABLE_JIT = was_disabled


def _drop_unused(module: Any, machine: Any) -> None:
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))


# The entry point


def _entry(kernel: Any, parameters: Sequence[Parameter]) -> Any:
    unpack = _unpacker(parameters)

    def entry(words: Any) -> Any:
        try:
            return _as_integer(kernel(*unpack(words)))
        except Exception:
            return RAISED

    return numba.cfunc(types.int64(types.CPointer(types.int64)), **_OPTIONS)(entry)


def _unpacker(parameters: Sequence[Parameter]) -> Any:
    """A function from the words that `loader` passes to a tuple of the kernel's arguments."""
    result = types.Tuple([_numba_type(parameter) for parameter in parameters])

    def lower(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        arguments, position = [], 0
        for parameter in parameters:
            places = range(position, position + len(parameter.word_format))
            words = [builder.load(builder.gep(values[0], [v.I64(place)])) for place in places]
            emit = _emit_array if parameter.ndim else _emit_scalar
            arguments.append(emit(context, builder, parameter, words))
            position = places.stop
        return context.make_tuple(builder, result, arguments)

    return extending.intrinsic(lambda _typing, words: (result(words), lower))


def _numba_type(parameter: Parameter) -> Any:
    element = numba.from_dtype(parameter.dtype)
    if not parameter.ndim:
        return element
    layout = "C" if parameter.is_contiguous else "A"
    return types.Array(element, parameter.ndim, layout, readonly=parameter.is_const)


def _emit_scalar(context: Any, builder: Any, parameter: Parameter, words: list[Any]) -> Any:
    word_type = types.float64 if parameter.dtype.kind == "f" else types.int64
    value = builder.bitcast(words[0], context.get_value_type(word_type))
    return context.cast(builder, value, word_type, _numba_type(parameter))


def _emit_array(context: Any, builder: Any, parameter: Parameter, words: list[Any]) -> Any:
    shape, strides = words[1 : 1 + parameter.ndim], words[1 + parameter.ndim :]
    array = context.make_array(_numba_type(parameter))(context, builder)
    context.populate_array(
        array,
        data=builder.inttoptr(words[0], array.data.type),
        shape=shape,
        strides=strides,
        itemsize=parameter.dtype.itemsize,
        meminfo=None,
    )
    return array._getvalue()


@extending.intrinsic  # type: ignore[untyped-decorator]
def _as_integer(_typing: Any, result: Any) -> Any:
    if result != types.none and not isinstance(result, types.Integer | types.Boolean):
        raise TypeError(f"a kernel returns an integer or nothing, not {result}")

    def lower(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        if result == types.none:
            return v.I64(0)
        return context.cast(builder, values[0], result, types.int64)

    return types.int64(result), lower


# Helpers


class _Unoptimized(CPUCodeLibrary):  # type: ignore[misc]
    """LLVM code that is left as it was written. The kernel that links it optimises it."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _HelperCompiler(Compiler):  # type: ignore[misc]
    """A compiler that makes no machine code of helpers, as Numba would for each and for every
    caller.
    """

    def compile_extra(self, function: Any) -> Any:
        context = self.state.targetctx
        self.state.library = _Unoptimized(context.codegen(), function.__qualname__)
        self.state.flags.no_compile = True
        result = super().compile_extra(function)
        handle: Any = [].copy  # Numba files a function's code under some built-in function
        context.insert_user_function(handle, result.fndesc, [result.library])
        return result._replace(entry_point=handle)


@functools.cache
def _dispatcher(helper: Helper) -> Any:
    return numba.njit(
        forceinline=helper.is_inlined,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
        pipeline_class=_HelperCompiler,
        **_OPTIONS,
    )(helper.function)


@extending.typeof_impl.register(Helper)  # type: ignore[untyped-decorator]
def _type_of_helper(helper: Helper, _context: Any) -> Any:
    return numba.typeof(_dispatcher(helper))


# The vector layer


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any, lanes: int) -> None:
        self.element = element
        self.lanes = lanes or 8 * v.TARGET.vector_bytes // element.bitwidth
        self.llvm = ir.VectorType(ir.IntType(element.bitwidth), self.lanes)
        super().__init__(f"Vector({self.lanes} x {element})")


class _MaskType(types.Type):  # type: ignore[misc]
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self.llvm = ir.VectorType(ir.IntType(1), lanes)
        super().__init__(f"Mask({lanes})")


@extending.register_model(_VectorType)
@extending.register_model(_MaskType)
class _RegisterModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, front_type: Any) -> None:
        super().__init__(manager, front_type, front_type.llvm)


def _resolved(described: Any) -> Any:
    """The Numba type for what the `returns` of an instruction gave."""
    if isinstance(described, str):
        return getattr(types, described)
    if isinstance(described, v.Vector):
        return _VectorType(_resolved(described.element), described.lanes)
    if isinstance(described, v.Mask):
        return _MaskType(described.lanes)
    return described


def _register(instruction: v.Instruction) -> None:
    constant = instruction.constant

    @functools.wraps(instruction.returns)
    def returns(*arguments: Any) -> Any:
        if constant is not None and not isinstance(arguments[constant], types.Literal):
            return None  # Numba then asks again, with the values of constants
        return _resolved(instruction.returns(*arguments))

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = list(values)
        if constant is not None:
            given[constant] = signature.args[constant].literal_value
        result = instruction.emit(builder, *given)
        return context.get_dummy_value() if result is None else result

    extending.type_callable(instruction.stub)(lambda _context: returns)
    extending.lower_builtin(instruction.stub, types.VarArg(types.Any))(lower)


def _lower_pointer_to(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return context.make_array(signature.args[0])(context, builder, values[0]).data


extending.type_callable(v.pointer_to)(lambda _context: lambda array: types.CPointer(array.dtype))
extending.lower_builtin(v.pointer_to, types.Array)(_lower_pointer_to)


def _define_operator(symbol: Any, emit: Callable[..., Any]) -> None:
    def returns(left: Any, right: Any) -> Any:
        if not isinstance(left, _VectorType | _MaskType) or left != right:
            return None
        return _MaskType(left.lanes) if symbol in (operator.lt, operator.eq) else left

    def lower(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return emit(builder, *values)

    extending.type_callable(symbol)(lambda _context: returns)
    for kind in (_VectorType, _MaskType):
        extending.lower_builtin(symbol, kind, kind)(lower)


_define_operator(operator.add, ir.IRBuilder.add)
_define_operator(operator.sub, ir.IRBuilder.sub)
_define_operator(operator.and_, ir.IRBuilder.and_)
_define_operator(operator.or_, ir.IRBuilder.or_)
_define_operator(operator.xor, ir.IRBuilder.xor)
_define_operator(operator.lt, lambda builder, left, right: builder.icmp_signed("<", left, right))
_define_operator(operator.eq, lambda builder, left, right: builder.icmp_signed("==", left, right))
extending.type_callable(operator.invert)(
    lambda _context: lambda mask: mask if isinstance(mask, _MaskType) else None
)
extending.lower_builtin(operator.invert, _MaskType)(
    lambda _context, builder, _signature, values: builder.not_(*values)
)
