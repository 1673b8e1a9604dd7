"""The source for a small result that many jobs use, such as a flat field or a pair of limits."""

from __future__ import annotations

import mmap
from typing import Any

import numpy as np

from daskproc.fingerprints import Fingerprint, NoFingerprintError
from daskproc.sources.base import Block, Source, same
from daskproc.sources.identity import fingerprint
from daskproc.sources.picks import Box, take

_HEAP_SIZES = range(8 << 20, 32 << 20)  # bytes: large blocks that glibc still puts on a heap


class Cached(Source):
    """Its input, which a job computes only once if it is small enough.

    The value stays here for later jobs if it comes from files, through daskproc's own steps, and
    for as long as those files do not change.
    """

    is_view = True

    def __init__(self, source: Source, title: str, may_follow: bool = False) -> None:
        """With `may_follow`, a pass that needs each box of it only once makes it on the way."""
        self.title, self.may_follow = title, may_follow
        self._kept: list[Block] = []  # a list, which the copies in local tasks share
        self._kept_under: Fingerprint | None = None
        # Counts what jobs have made of it without keeping it. At its size, keeping it pays.
        self.elements_made = 0
        super().__init__(source.shape, source.dtype, [(source, map(same, range(source.ndim)))])

    def facts(self) -> Any:
        return "cached", self.may_follow

    def recall(self) -> bool:
        """Drop the kept value if it may be stale, and say whether there still is one."""
        try:
            now = None if self.is_borrowed else fingerprint(self.inputs)
        except NoFingerprintError:
            now = None
        if now is None or now != self._kept_under:
            self._kept, self._kept_under, self.elements_made = [], now, 0
        return bool(self._kept)

    def keep(self, value: Block) -> Block:
        value = _off_the_heap(value)
        if self._kept_under is not None:
            self._kept[:] = [value]
        return value

    def apply(self, box: Box, *blocks: Block) -> Block:
        return blocks[0] if blocks else take(self._kept[0], box)


def _off_the_heap(value: Block) -> Block:
    """A copy in newly mapped pages, if the value would crowd the heap of the thread that made it.

    glibc gives a thread 64 MiB at a time. With a detector's dark and flat in there, it would map,
    clear and unmap a second heap for every frame, which takes longer than correcting the frame.
    """
    owner: object = value.base
    if value.nbytes not in _HEAP_SIZES or value.dtype.hasobject or isinstance(owner, mmap.mmap):
        return value
    pages = mmap.mmap(-1, value.nbytes, access=mmap.ACCESS_COPY)
    copy: Block = np.ndarray(value.shape, value.dtype, pages)
    copy[...] = value
    return copy
