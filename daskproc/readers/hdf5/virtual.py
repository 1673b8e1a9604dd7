"""Virtual datasets. HDF5 reads a missing source as fill values, so we look for each ourselves."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import h5py

from daskproc.errors import ReadError
from daskproc.readers.hdf5.tree import Broken, Node

Box = tuple[range, ...]

_LONGEST_GAP = 64  # how many numbered sources in a row can be told to be missing


@dataclass(frozen=True)
class Mapping:
    """The part `origin` of a source appears at `target`, with axes of length 1 added or dropped."""

    target: Box
    origin: Box

    def overlap(self, box: Box) -> tuple[tuple[slice, ...], Box] | None:
        """Where the source shows within `box`, and the part of the source that shows there."""
        places, parts = [], []
        for wanted, target in zip(box, self.target, strict=True):
            common = _intersection(wanted, target)
            if not common:
                return None
            places.append(_positions(common, wanted))
            if len(target) > 1:
                parts.append(_positions(common, target))
        part = iter(parts)
        return tuple(places), tuple(o[next(part)] if len(o) > 1 else o for o in self.origin)


def sources(node: Node) -> Iterator[tuple[Node, Mapping | None]]:
    """Each source of a virtual dataset, with its mapping if that is a plain one."""
    creation = node.h5.id.get_create_plist()
    look_up = cache(lambda file, path: node.find_in_file(file, path, "HDF5_VDS_PREFIX"))
    for number in range(creation.get_virtual_count()):
        space = creation.get_virtual_vspace(number)
        if space.get_select_type() == h5py.h5s.SEL_NONE:
            continue
        origin_space = creation.get_virtual_srcspace(number)
        names = creation.get_virtual_filename(number), creation.get_virtual_dsetname(number)
        for file, path in _expanded(names, space, node.shape, look_up):
            source = look_up(file, path)
            lead = f"the virtual dataset {node.path} in {node.files[-1]} needs {path} in {file}"
            if isinstance(source, Broken) or source.is_group:
                cause = source.cause if isinstance(source, Broken) else "that is a group"
                raise ReadError(f"{lead}, but {cause}")
            if _unlimited_axis(space) is not None:
                yield source, None
                continue
            if not _holds(source.shape, origin_space, space.get_select_npoints()):
                raise ReadError(f"{lead}, but its shape {source.shape} is not what was mapped")
            target, origin = _box(space, node.shape), _box(origin_space, source.shape)
            is_plain = target and origin and _long_sides(target) == _long_sides(origin)
            yield source, Mapping(target, origin) if is_plain else None


def _expanded(
    names: tuple[str, str],
    space: Any,
    shape: tuple[int, ...],
    look_up: Callable[[str, str], Node | Broken],
) -> Iterator[list[str]]:
    """File and dataset names. Along an unlimited axis, `%b` stands for the number of a block."""

    def of_block(block: int) -> list[str]:
        meanings = {"%%": "%", "%b": str(block)}
        return ["".join(meanings.get(p, p) for p in re.split("(%[%b])", name)) for name in names]

    axis, blocks = _unlimited_axis(space), 1
    if axis is not None and of_block(0) != of_block(1):
        start, stride, _, _ = space.get_regular_hyperslab()
        blocks = len(range(start[axis], shape[axis], stride[axis]))
        # HDF5 ends the axis at the first block that is missing, even if later ones are there.
        later = (look_up(*of_block(blocks + 1 + gap)) for gap in range(_LONGEST_GAP))
        blocks += not blocks or any(isinstance(found, Node) for found in later)
    return map(of_block, range(blocks))


def _is_regular(space: Any) -> bool:
    return space.get_select_type() == h5py.h5s.SEL_HYPERSLABS and space.is_regular_hyperslab()


def _unlimited_axis(space: Any) -> int | None:
    if not _is_regular(space):
        return None
    _, _, counts, blocks = space.get_regular_hyperslab()
    pairs = enumerate(zip(counts, blocks, strict=True))
    return next((axis for axis, pair in pairs if h5py.h5s.UNLIMITED in pair), None)


def _holds(shape: tuple[int, ...], space: Any, count: int) -> bool:
    if space.get_select_type() == h5py.h5s.SEL_ALL:
        return math.prod(shape) == count
    last = space.get_select_bounds()[1]
    return len(last) == len(shape) and all(at < size for at, size in zip(last, shape, strict=True))


def _box(space: Any, shape: tuple[int, ...]) -> Box:
    """A selection as one range for each axis, or () if it is none such."""
    if space.get_select_type() == h5py.h5s.SEL_ALL:
        return tuple(map(range, shape))
    if not _is_regular(space):
        return ()
    box = []
    for start, stride, count, block in zip(*space.get_regular_hyperslab(), strict=True):
        if count == 1 or stride == block:
            box.append(range(start, start + count * block))
        elif block == 1:
            box.append(range(start, start + count * stride, stride))
        else:
            return ()
    return tuple(box)


def _long_sides(box: Box) -> list[int]:
    return [len(side) for side in box if len(side) > 1]


def _intersection(a: range, b: range) -> range:
    step, stop = math.lcm(a.step, b.step), min(a.stop, b.stop)
    later = a[max(0, -((a.start - b.start) // a.step)) :]
    first = next((value for value in later[: step // a.step] if value in b), stop)
    return range(first, stop, step)


def _positions(part: range, whole: range) -> slice:
    return slice(whole.index(part[0]), whole.index(part[-1]) + 1, part.step // whole.step)
