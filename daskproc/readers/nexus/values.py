"""What a signal's numbers mean: its blocks, its scale, and the pixels that are no measurement."""

from __future__ import annotations

import math
import re
from functools import partial
from typing import Any

import numpy as np

from daskproc.errors import ReadError
from daskproc.ops import masks
from daskproc.ops.masks import Masked
from daskproc.readers.contents import unfinished
from daskproc.readers.decoding import Coding
from daskproc.readers.hdf5.scales import default_fill
from daskproc.readers.hdf5.store import Hdf5Store
from daskproc.readers.hdf5.tree import Broken, Node
from daskproc.readers.hdf5.written import measured, read_all
from daskproc.readers.nexus.signals import BLOCK, Survey
from daskproc.sources import Cached, Memory, Source, arrange, elementwise, select_along

# In NeXus's pixel_mask, the higher bits are only notes.
_BAD_PIXEL_BITS = 0xFFFF


def of_blocks(first: Node, group: Node, decode: bool) -> Masked:
    """All numbered blocks of a DECTRIS master, end to end."""
    numbers = sorted(int(name[5:]) for name in group.names if BLOCK.fullmatch(name))
    parts: list[Masked] = []
    for number in range(min(numbers[0], 1), numbers[-1] + 1):
        block = group.child(f"data_{number:06}")
        if not isinstance(block, Node):
            if first.tree.is_partial and parts:
                break
            cause = block.cause if isinstance(block, Broken) else "the master has no link to it"
            raise unfinished(f"block {number} of {first.files[0]} is lost: {cause}")
        if (block.shape[1:], block.dtype) != (first.shape[1:], first.dtype):
            raise ReadError(f"{block.path} in {first.files[0]} has other frames than {first.path}")
        parts.append(measured(block, Hdf5Store.describe(block), decode))
        if parts[-1].values.shape != block.shape:
            break
    return masks.concatenated(parts, 0) if parts[1:] else parts[0]


def coding_of(field: Node, group: Node) -> Coding:
    """By its attributes, and by the single numbers that its `NXdata` keeps beside it."""
    attrs = field.attrs | default_fill(field)
    coding = Coding.of(attrs, field.dtype, f"{field.path} in {field.files[0]}")
    factors = _factors(field, group)
    if factors and all(math.prod(factor.shape) == 1 for factor in factors.values()):
        return coding.scaled(
            **{key: read_all(factor).ravel()[0] for key, factor in factors.items()}
        )
    return coding


def factor_arrays(field: Node, group: Node) -> dict[str, Node]:
    """The offset ("before") and the factor ("scale"), if one of them has many values."""
    factors = _factors(field, group)
    return factors if any(math.prod(factor.shape) > 1 for factor in factors.values()) else {}


def scaled(given: Masked, signal: Node, factors: dict[str, Node]) -> Masked:
    values = given.values
    for key, factor in factors.items():
        operand = _beside(factor, signal)
        dtype = np.result_type(values.dtype, operand.dtype, np.float32)
        function = np.add if key == "before" else np.multiply
        values = elementwise(partial(function, dtype=dtype), [values, operand], dtype)
    return Masked(values, given.mask)


def bad_pixels(
    survey: Survey, signal: Node, group: Node, coding: Coding
) -> tuple[Source | None, Coding]:
    """The mask that the signal's group and detector declare, and the values that they rule out."""
    found = [(node, -1) for node in [group.dataset(f"{signal.basename}_mask")] if node]
    is_dectris = BLOCK.fullmatch(signal.basename) or "image_nr_low" in signal.attrs
    if detector := _detector(survey, signal):
        specific = detector.find("detectorSpecific")
        is_dectris = is_dectris or isinstance(specific, Node)
        found += [(node, _BAD_PIXEL_BITS) for node in _pixel_masks(detector)]
        limits = (detector.dataset(f"{name}_value") for name in ("underload", "saturation"))
        least, most = map(_number, limits)
        if signal.dtype.kind in "iu" and (most is None or most > (least or 0)):
            coding = coding.without([], -math.inf if least is None else least, most or math.inf)
    if is_dectris and signal.dtype.kind in "iu":  # gaps and bad pixels: the top value, or -1 and -2
        is_signed = signal.dtype.kind == "i"
        coding = coding.without([-1, -2] if is_signed else [np.iinfo(signal.dtype).max])
    hidden = [
        elementwise(partial(_has_bits, bits), [_beside(node, signal)], bool, 8)
        for node, bits in found
    ]
    kept = [
        mask if mask.shape == signal.shape else Cached(mask, "the bad pixels") for mask in hidden
    ]
    return masks.either(signal.shape, *kept), coding


def _has_bits(bits: int, block: Any) -> Any:
    return block.astype(np.int64) & bits != 0 if block.dtype.kind in "iu" else block != 0


def _number(node: Node | None) -> Any:
    is_number = node and node.dtype.kind in "iuf" and math.prod(node.shape) == 1
    return read_all(node).item() if node and is_number else None


def _factors(field: Node, group: Node) -> dict[str, Node]:
    """NXdata's `FIELD_offset` and `FIELD_scaling_factor`. A signal's may lack the prefix."""
    if group.text("NX_class") != "NXdata":
        return {}
    is_signal = field.basename == (group.text("signal") or "data") or BLOCK.fullmatch(
        field.basename
    )
    axes = re.findall(r"\w+", " ".join(group.attribute("axes")))
    found = {}
    for key, suffix in (("before", "offset"), ("scale", "scaling_factor")):
        for name in [suffix] * bool(is_signal) + [f"{field.basename}_{suffix}"]:
            is_axis = name in axes or group.attribute(f"{name}_indices")
            if (factor := group.dataset(name)) and factor.dtype.kind in "iuf" and not is_axis:
                found[key] = factor
    return found


def _beside(field: Node, signal: Node) -> Source:
    """A field with a value for each frame, pixel or element, so that it broadcasts to `signal`."""
    if math.prod(field.shape) == 1:
        return Memory(read_all(field).reshape((1,) * signal.ndim))
    values, spare = measured(field, Hdf5Store.describe(field)).values, signal.ndim - field.ndim
    is_for_frames = field.ndim == 1 and (signal.ndim > 2 or field.shape != signal.shape[-1:])
    order = [0, *[None] * spare] if is_for_frames else [*[None] * spare, *range(field.ndim)]
    values = arrange(values, order)
    if field.tree.is_partial and values.shape[0] > signal.shape[0]:
        values = select_along(values, 0, range(signal.shape[0]))
    if spare < 0 or any(
        n not in (1, size) for n, size in zip(values.shape, signal.shape, strict=True)
    ):
        raise ReadError(
            f"{field.path} in {field.files[0]} has shape {field.shape}, which does not fit the "
            f"signal's {signal.shape}; decode=False or --raw gives the values as stored"
        )
    return values


def _pixel_masks(detector: Node) -> list[Node]:
    names = [name for name in detector.names if re.fullmatch(r"pixel_mask(_\d+)?", name)]
    found = list(map(detector.find, names or ["detectorSpecific/pixel_mask"]))
    for node in found:
        if isinstance(node, Broken):
            raise ReadError(
                f"{node.path} in {detector.files[0]} is a broken link: {node.cause}; "
                "decode=False or --raw gives the values without it"
            )
    return [node for node in found if isinstance(node, Node) and node.is_array and all(node.shape)]


def _detector(survey: Survey, signal: Node) -> Node | None:
    """The one that holds the signal, or else the one of its entry whose frames these may be."""
    entry = survey.entry_of(signal)
    instruments = [
        group
        for group in entry.children
        if group.text("NX_class") == "NXinstrument" or group.basename == "instrument"
    ]
    nearby = [
        *survey.ancestors(signal)[:1],
        *(child for group in [entry, *instruments] for child in group.children),
    ]
    detectors = [
        child
        for child in nearby
        if child.is_group and (child.text("NX_class") or f"NX{child.basename}") == "NXdetector"
    ]
    for detector in detectors:
        if any(child.identity == signal.identity for child in detector.children):
            return detector
    fitting = {
        detector.identity: detector
        for detector in detectors
        if not detector.dataset("data")
        and any(child.shape[-2:] == signal.shape[-2:] for child in _pixel_masks(detector))
    }
    if len(fitting) > 1:
        raise ReadError(
            f"the pixel masks of several detectors fit {signal.path} in {signal.files[0]}; open it "
            "with decode=False, and give the right one to where()"
        )
    is_only = len(detectors) == 1 and signal.ndim > 1 and not detectors[0].dataset("data")
    is_raw = BLOCK.fullmatch(signal.basename) or signal.path == f"{entry.path}/data/data"
    return next(iter(fitting.values()), detectors[0] if is_only and is_raw else None)
