"""A thread's command queue, with the buffers that it reuses from tile to tile."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from daskproc.backends.opencl.driver import cl
from daskproc.backends.opencl.memory import Account

_STAGE_BYTES = 4 << 20
_KEPT_BYTES = 32 << 20  # larger buffers are rare, and too costly for every thread to hold


class Queue:
    """The command queue of one thread. Commands run in order, and `finish` ends each operation."""

    def __init__(self, context: Any, account: Account) -> None:
        self._context, self._account = context, account
        self._commands = cl.CommandQueue(context)
        self._kernels: dict[tuple[int, str], Any] = {}
        self._buffers: dict[str, Any] = {}
        self._stages: Iterator[_Stage] | None = None
        self._live: list[Any] = []  # every buffer that the account has been charged for

    def kernel(self, program: Any, name: str) -> Any:
        """Return this thread's kernel object.

        A shared one could run with another thread's arguments.
        """
        key = program.int_ptr, name
        if key not in self._kernels:
            self._kernels[key] = cl.Kernel(program, name)
        return self._kernels[key]

    def launch(self, kernel: Any, groups: tuple[int, int], size: int, *arguments: Any) -> None:
        kernel(self._commands, (groups[0] * size, groups[1]), (size, 1), *arguments)

    def buffer(self, role: str, size: int) -> Any:
        """A device buffer of at least `size` bytes. The next call for this `role` reuses it."""
        held = self._buffers.get(role)
        if held is None or held.size < size:
            held = self._buffers[role] = self._new(cl.mem_flags.READ_WRITE, size)
        return held

    def zeros(self, role: str, counters: int) -> Any:
        buffer = self.buffer(role, 4 * counters)
        cl.enqueue_fill_buffer(self._commands, buffer, np.uint32(0), 0, 4 * counters)
        return buffer

    def copied(self, array: NDArray[Any]) -> Any:
        """A new buffer that holds a small `array`."""
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        return self._new(flags, array.nbytes, np.ascontiguousarray(array))

    def shared(self, matrix: NDArray[Any]) -> Any:
        """Let a device that reads host memory use `matrix`.

        It is copied only if it is not in C order.
        """
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR
        return self._new(flags, matrix.nbytes, np.ascontiguousarray(matrix))

    def staged(self, matrix: NDArray[Any]) -> Any:
        """Send `matrix` in C order through two pinned buffers,
        filling one while the other is sent."""
        if self._stages is None:
            self._stages = itertools.cycle([_Stage(self._context, self._commands) for _ in "ab"])
        buffer, offset = self.buffer("values", matrix.nbytes), 0
        for block in _blocks(matrix, _STAGE_BYTES // matrix.itemsize):
            next(self._stages).send(block, buffer, offset)
            offset += block.nbytes
        return buffer

    def download(self, buffer: Any, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        array = np.empty(shape, dtype)
        if array.size:
            cl.enqueue_copy(self._commands, array, buffer)
        return array

    def finish(self) -> None:
        """Wait for the device, which may still be reading host memory, and then release the
        buffers.
        """
        try:
            self._commands.finish()
        finally:
            largest = 0 if self._account.is_tight() else _KEPT_BYTES
            self._buffers = {role: b for role, b in self._buffers.items() if b.size <= largest}
            done, self._live = self._live, list(self._buffers.values())
            for buffer in done:
                if not any(buffer is kept for kept in self._live):
                    buffer.release()
            self._account.settle(self, sum(buffer.size for buffer in self._live))

    def _new(self, flags: int, size: int, values: NDArray[Any] | None = None) -> Any:
        self._account.take(self, size)
        self._live.append(cl.Buffer(self._context, flags, size, values))
        return self._live[-1]


class _Stage:
    """Pinned host memory, from which a GPU fetches without the processor's help."""

    def __init__(self, context: Any, commands: Any) -> None:
        self._commands = commands
        self._buffer = cl.Buffer(context, cl.mem_flags.ALLOC_HOST_PTR, _STAGE_BYTES)
        self._bytes, self._sent = cl.enqueue_map_buffer(
            commands, self._buffer, cl.map_flags.WRITE, 0, _STAGE_BYTES, np.uint8
        )

    def send(self, block: NDArray[Any], buffer: Any, offset: int) -> None:
        self._sent.wait()
        pinned = self._bytes[: block.nbytes]
        pinned.view(block.dtype).reshape(block.shape)[...] = block
        self._sent = cl.enqueue_copy(
            self._commands, buffer, pinned, dst_offset=offset, is_blocking=False
        )
        self._commands.flush()


def _blocks(matrix: NDArray[Any], size: int) -> Iterator[NDArray[Any]]:
    """Divide `matrix`, in C order, into blocks of at most `size` elements."""
    step = max(1, size // matrix.shape[1])
    for row in range(0, len(matrix), step):
        for column in range(0, matrix.shape[1], size):
            yield matrix[row : row + step, column : column + size]
