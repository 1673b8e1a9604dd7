"""Finding the signal of a NeXus, Data Exchange or plain HDF5 file."""

from __future__ import annotations

import math
import posixpath
import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from daskproc.errors import ReadError
from daskproc.readers import cf
from daskproc.readers.contents import Entry, listing, several
from daskproc.readers.hdf5.scales import is_scale
from daskproc.readers.hdf5.tree import Broken, Node, groups_below, texts

# Data Exchange keeps these beside the projections.
EXCHANGE_STACKS = {"flats": "data_white", "darks": "data_dark"}
BLOCK = re.compile(r"data_\d{6}")  # of a DECTRIS master
# What programs keep for themselves: by its name, or by an attribute.
_INTERNAL = re.compile(
    r"#.*|_i_.*|_nc4_non_coord_.*|detectorSpecific|(.*_)?(meta_?data|thumbnail|pixel_mask)", re.I
)
_INTERNAL_MARKS = ("MATLAB_sparse", "MATLAB_empty", "pandas_type", "h5sparse_format")
_NOT_SIGNALS = ("NXmonitor", "NXlog")
# A broken link with such a name may have been the signal, though nothing declares it.
_DATA_NAMES = ("data", "visdata", "image", "images", "frames", "projections", "stack", "volume")


class Survey:
    """The groups below `root`, walked at most once, and only if something needs them."""

    def __init__(self, root: Node) -> None:
        self.root, self.file = root, root.files[0]

    @cached_property
    def groups(self) -> list[Node]:
        return list(groups_below(self.root, _may_hold_signals))

    def holders(self, dataset: Node) -> list[Node]:
        """Each group with a link to `dataset`, its own parent first."""
        holders = [
            g for g in self.groups if any(c.identity == dataset.identity for c in g.children)
        ]
        return [*self.ancestors(dataset)[:1], *holders]

    def ancestors(self, node: Node) -> list[Node]:
        """The groups on the way to `node`, nearest first."""
        names = posixpath.relpath(node.path, self.root.path).split("/")
        found = [self.root.find("/".join(names[:depth])) for depth in reversed(range(len(names)))]
        return [group for group in found if isinstance(group, Node)]

    def entry_of(self, node: Node) -> Node:
        ancestors = self.ancestors(node)
        entries = (g for g in ancestors if g.text("NX_class") in ("NXentry", "NXsubentry"))
        return next(entries, ancestors[-2:][0])

    def entries(self) -> list[Entry]:
        """The signals, then every other image or stack."""
        found = _distinct([*self._declared(), *self._undeclared()])
        return [entry(node) for node in found if isinstance(node, Node)]

    def signal(self, rank: int | None = None) -> Node:
        """The one array that the file is about. One of `rank` axes is preferred."""
        default = self._default()
        if isinstance(default, Node) and rank in (None, len(default.shape)):
            return default
        declared = _distinct([*filter(None, [default]), *self._declared()])
        candidates = declared or _distinct(self._undeclared())
        broken = [found for found in candidates if isinstance(found, Broken)]
        readable = _without_summaries([found for found in candidates if isinstance(found, Node)])
        readable = [node for node in readable if len(node.shape) == rank] or readable
        if not readable:
            raise self._nothing_readable(broken)
        # What can be read is no stand-in for what is lost, unless it is a scan in its own right.
        scans = [node for node in readable if self._has_image_key(node)] if broken else readable
        if len(readable) > 1 or (broken and not declared):
            raise several(self.file, [*map(entry, readable), *map(_with_cause, broken)])
        if not scans:
            raise self._nothing_readable(broken)
        return readable[0]

    def _has_image_key(self, node: Node) -> bool:
        keys = (group.dataset("image_key") for group in self.holders(node))
        return node.ndim == 3 and any(key and key.shape == node.shape[:1] for key in keys)

    def _default(self) -> Node | Broken | None:
        """Follow `default` attributes. A lone entry needs none to lead to it."""
        group, seen = self.root, set()
        if not group.text("default"):
            entries = [child for child in group.children if child.text("NX_class") == "NXentry"]
            group = entries[0] if len(entries) == 1 else group
        while (name := group.text("default")) and group.identity not in seen:
            seen.add(group.identity)
            found = (self.root if name.startswith("/") else group).find(name)
            if not isinstance(found, Node):
                return found
            if not found.is_group:
                return found if found.is_array else None
            group = found
        is_named = seen or group is self.root
        signals = _signals_of(group) if is_named else []
        if seen and not signals:  # an entry with one plot needs no default either
            signals = _distinct(Survey(group)._declared())
        return signals[0] if len(signals) == 1 else None

    def _declared(self) -> list[Node | Broken]:
        # Savu's output also links to its input and to the steps between.
        results = [group for group in self.groups if group.basename.startswith("final_result_")]
        plots = [group for group in self.groups if group.text("NX_class") != "NXdetector"]
        for groups in (results, plots, self.groups):
            if signals := [signal for group in groups for signal in _signals_of(group)]:
                return signals
        return []

    def _undeclared(self) -> list[Node | Broken]:
        members = [child for group in self.groups for child in group.children]
        arrays = [child for child in members if child.is_array and not _is_internal(child)]
        holders = [*self.groups, *arrays]
        helpers = cf.referenced(
            text for node in holders for key in cf.REFERENCES for text in node.attribute(key)
        )
        arrays = [
            node for node in arrays if node.basename not in helpers and not is_scale(node)
        ] or arrays
        arrays = [node for node in arrays if math.prod(node.shape) != 1] or arrays
        broken = [link for group in self.groups for link in _broken(group)]
        broken += [
            Broken(node.path, f"it holds values of type {node.dtype}")
            for node in members
            if node.ndim > 1 and not node.is_array
        ]
        images = [node for node in arrays if len(node.shape) > 1]
        # Where the images may lie behind a broken link, lists of settings are no candidates.
        is_plain = not broken or len(arrays) == 1
        return [*(images or (arrays if is_plain else [])), *filter(_is_data, broken)]

    def _nothing_readable(self, broken: list[Broken]) -> ReadError:
        if broken:
            error, others = broken_link(self.file, broken[0]), self.entries()
            return (
                ReadError(f"{error}; the readable arrays are: {listing(others)}")
                if others
                else error
            )
        links = [_with_cause(found) for group in self.groups for found in _broken(group)]
        detail = f"; its broken links are: {listing(links)}" if links else ""
        place = "" if self.root.path == "/" else f" in {self.root.path}"
        return ReadError(f"{self.file} holds no readable array of numbers{place}{detail}")


def entry(node: Node) -> Entry:
    return Entry(node.path, node.shape, node.dtype)


def broken_link(file: str, link: Broken) -> ReadError:
    return ReadError(f"{link.path} in {file} is a broken link: {link.cause}")


def is_exchange(group: Node) -> bool:
    has_references = any(name in group.names for name in EXCHANGE_STACKS.values())
    return "data" in group.names and (has_references or group.basename.startswith("exchange"))


def _is_internal(node: Node) -> bool:
    return bool(
        _INTERNAL.fullmatch(node.basename)
        or any(map(node.attribute, _INTERNAL_MARKS))
        or node.text("MATLAB_class") == "char"
        or (node.is_group and {"data", "indices", "indptr"} <= set(node.names))  # a sparse matrix
    )


def _may_hold_signals(group: Node) -> bool:
    return group.text("NX_class") not in _NOT_SIGNALS and not _is_internal(group)


def _signals_of(group: Node) -> list[Node | Broken]:
    """What a group itself declares to be its signal."""
    kind = group.text("NX_class")
    if kind in _NOT_SIGNALS:
        return []
    found: list[Node | Broken | None] = []
    blocks = sorted(filter(BLOCK.fullmatch, group.names)) if kind == "NXdata" else []
    if name := group.text("signal") or ("data" not in group.names and next(iter(blocks), None)):
        found = [group.find(name) or Broken(posixpath.join(group.path, name), "it does not exist")]
    elif is_exchange(group):
        found = [group.child("data")]
    elif kind in ("NXentry", "NXsubentry") and _definition(group) == ["NXtomo"]:
        found = [group.find("data/data") or group.find("instrument/detector/data")]
    elif kind in ("NXdata", "NXdetector"):
        found = [child for child in group.children if child.text("signal") in ("1", "1.0", "True")]
        if not found and kind == "NXdata":
            images = [child for child in group.children if len(child.shape) > 1]
            lost = [link for link in _broken(group) if _is_data(link)]
            found = [group.child("data")] if "data" in group.names else [*images, *lost]
    return [f for f in found if isinstance(f, Broken) or (f and f.is_array)]


def _definition(entry: Node) -> list[str]:
    definition = entry.dataset("definition")
    return texts(definition.h5[()]) if definition else entry.attribute("definition")


def _broken(group: Node) -> Iterator[Broken]:
    return (child for child in map(group.child, group.names) if isinstance(child, Broken))


def _is_data(link: Broken) -> bool:
    return posixpath.basename(link.path).lower().rstrip("_0123456789") in _DATA_NAMES


def _with_cause(link: Broken) -> str:
    return f"{link.path} (broken: {link.cause})"


def _distinct(found: Iterable[Node | Broken]) -> list[Node | Broken]:
    first: dict[object, Node | Broken] = {}
    for item in found:
        first.setdefault(item.identity if isinstance(item, Node) else item, item)
    return list(first.values())


def _without_summaries(signals: list[Node]) -> list[Node]:
    """Leave out what has one value for each frame of another signal, such as their sums."""
    counts = {node.shape[:1] for node in signals if len(node.shape) > 2}
    return [node for node in signals if len(node.shape) > 1 or node.shape not in counts]
