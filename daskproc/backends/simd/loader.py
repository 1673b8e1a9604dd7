"""Running a kernel's machine code, with llvmlite alone.

Every kernel is one C function, `int64_t daskproc_kernel(const int64_t *words)`. A scalar argument
takes one word. An array takes its address, then its shape, then its strides in bytes.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np

from daskproc.backends.simd.target import processor_name_and_features

ENTRY = "daskproc_kernel"
RAISED = -(1 << 63)  # the result of a kernel that raised an exception
_ENTRY_TYPE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p)  # a call releases the GIL


class Parameter(NamedTuple):
    """The type of a kernel's parameter. A scalar has no axes."""

    dtype: np.dtype[Any]
    ndim: int
    is_contiguous: bool
    is_const: bool

    @classmethod
    def parse(cls, text: str) -> Parameter:
        """From Numba's notation, such as "int32[:, ::1]", with "const" before what is only read."""
        name, _, axes = text.removeprefix("const ").partition("[")
        dtype = np.dtype("bool" if name == "boolean" else name)
        return cls(dtype, axes.count(",") + 1 if axes else 0, "::1" in axes, "const " in text)

    @property
    def word_format(self) -> str:
        """Its words, in the notation of `struct`."""
        if self.ndim:
            return "Q" + "q" * 2 * self.ndim
        return {"f": "d", "u": "Q"}.get(self.dtype.kind, "q")

    def accepts(self, array: Any) -> bool:
        return (
            isinstance(array, np.ndarray)
            and array.dtype == self.dtype
            and array.ndim == self.ndim
            and (array.flags.c_contiguous or not self.is_contiguous)
            and (array.flags.writeable or self.is_const)
        )


class Kernel:
    """Machine code that can be called. It checks the type and layout of each array."""

    def __init__(self, name: str, code: bytes, parameters: Sequence[Parameter]) -> None:
        self._name, self._parameters = name, parameters
        self._words = struct.Struct("=" + "".join(each.word_format for each in parameters))
        # The engine owns the memory that holds the code.
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self._entry = _ENTRY_TYPE(self._engine.get_function_address(ENTRY))

    def __call__(self, *arguments: Any) -> int:
        words: list[Any] = []
        for parameter, argument in zip(self._parameters, arguments, strict=True):
            if not parameter.ndim:
                words.append(bool(argument) if parameter.dtype.kind == "b" else argument)
            elif parameter.accepts(argument):
                words += (argument.ctypes.data, *argument.shape, *argument.strides)
            else:
                raise TypeError(f"the kernel {self._name} takes {parameter}, not {argument!r}")
        result: int = self._entry(self._words.pack(*words))
        if result == RAISED:
            raise RuntimeError(f"the kernel {self._name} raised an exception")
        return result


def target_machine() -> Any:
    """LLVM's description of this processor, for code that is loaded into a running process."""
    name, features = processor_name_and_features()
    target = _native_target()
    relocation = {"x86": "static", "ppc": "pic"}.get(target.name[:3], "default")
    return target.create_target_machine(
        cpu=name, features=features, opt=3, reloc=relocation, codemodel="jitdefault", jit=True
    )


@cache
def _native_target() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    return llvm.Target.from_triple(llvm.get_process_triple())
