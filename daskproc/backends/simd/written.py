"""A small window's network, written out as straight-line code with a column in each lane."""

from __future__ import annotations

import functools
import json
import math
from typing import Any

from llvmlite import ir

from daskproc.backends.simd import vector as v
from daskproc.backends.simd.keying import emit_magnitude
from daskproc.backends.windows.geometry import Shape, offsets, reach
from daskproc.backends.windows.programs import program_for


def describe(
    window: Shape, tile: Shape, band: range, kind: str, pitch: int, has_holes: bool
) -> str:
    """The network as text, which `select` takes as a constant.

    `tile` has one column. The staged rows lie `pitch` apart, and hold floats `in_order`. If there
    may be holes, as many rows follow them, with a 1 for each value that is not a hole.
    """
    program, rows = program_for(window, tile, band), reach(window, tile)[:-1]
    windows = offsets(tile[:-1], rows)[:, None] + offsets(window[:-1], rows)
    tables = program.inputs, program.steps, program.outputs, windows
    return json.dumps(
        [kind, pitch, has_holes, math.prod(rows), *(each.tolist() for each in tables)]
    )


def _emit_in_order(builder: Any, bits: Any) -> Any:
    """Convert the bits of floats to integers that sort as they do,
    except for NaN; or convert back."""
    return builder.xor(bits, emit_magnitude(builder, v.emit_sign_fill(builder, bits)))


in_order = v.instruction(lambda bits: bits)(_emit_in_order)


class _Writer:
    def __init__(
        self, builder: Any, text: str, staged: Any, rows: Any, at: Any, needs: Any
    ) -> None:
        self.builder, self.staged, self.rows, self.at, self.needs = builder, staged, rows, at, needs
        self.kind, self.pitch, self.has_holes, self.count, *tables = json.loads(text)
        self.inputs, self.steps, self.outputs, self.windows = tables
        self.width = len(self.inputs) // self.count
        self.loaded: dict[tuple[int, int], Any] = {}
        self.slots: dict[int, Any] = {}
        self.fewest = ir.Constant(v.vector_of(staged), 1)

    def write(self) -> Any:
        """Values are loaded late and stored early, so that few leave the registers."""
        made = {slot: number for number, step in enumerate(self.steps) for slot in step[2:]}
        ready = [max(made.get(slot, 0) for slot in band) for band in self.outputs]
        for number, (one, other, lesser, greater) in enumerate(self.steps):
            self.slots[lesser], self.slots[greater] = self.ordered(self.read(one), self.read(other))
            for window in (window for window, when in enumerate(ready) if when == number):
                self.finish(window)
        return self.fewest

    def ordered(self, left: Any, right: Any) -> Any:
        if self.kind != "u":
            return v.emit_ordered(self.builder, left, right)
        names = (f"llvm.{name}.{v.mangled(left.type)}" for name in ("umin", "umax"))
        return [v.call(self.builder, name, left.type, left, right) for name in names]

    def read(self, slot: int) -> Any:
        if slot not in self.slots:
            self.slots[slot] = self.load(*divmod(self.inputs.index(slot), self.width))
        return self.slots[slot]

    def finish(self, window: int) -> None:
        builder, (chosen, *higher) = self.builder, map(self.read, self.outputs[window])
        if self.has_holes:
            count = self.total([self.count_in(row) for row in self.windows[window]])
            self.fewest = v.emit_min(builder, self.fewest, count)
        for rank, value in enumerate(higher, 1):
            needs = v.emit_splat(builder, count.type, self.item(self.needs, rank))
            chosen = builder.select(builder.icmp_signed(">", count, needs), value, chosen)
        bits = _emit_in_order(builder, chosen) if self.kind == "f" else chosen
        v.emit_store(builder, self.start(2 * window), self.at, bits)
        v.emit_prefetch(builder, self.start(2 * window + 1), self.at)

    def count_in(self, row: int) -> Any:
        return self.total([self.load(self.count + row, column) for column in range(self.width)])

    def total(self, terms: list[Any]) -> Any:
        return functools.reduce(self.builder.add, terms)

    def load(self, row: int, column: int) -> Any:
        if (row, column) not in self.loaded:
            place = v.I64(row * self.pitch + column)
            self.loaded[row, column] = v.emit_load(self.builder, self.staged, place)
        return self.loaded[row, column]

    def start(self, number: int) -> Any:
        return self.builder.inttoptr(self.item(self.rows, number), self.staged.type)

    def item(self, pointer: Any, number: int) -> Any:
        return self.builder.load(self.builder.gep(pointer, [v.I64(number)]))


@v.instruction(lambda network, staged, rows, at, needs: v.Vector(needs.dtype), constant=0)
def select(builder: Any, network: str, staged: Any, rows: Any, at: Any, needs: Any) -> Any:
    """Filter the vector of columns that begins at `staged`, into the columns from `at` on.

    For each window of the tile, `rows` has the address of a row to write, and of one to fetch. A
    window gets the last rank of the band whose entry in `needs` its count exceeds, or the first.
    The result is 0 in the lanes in which a window had only holes, and otherwise 1.
    """
    return _Writer(builder, network, staged, rows, at, needs).write()
