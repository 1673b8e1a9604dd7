"""The account of a device's memory, which makes threads wait before they could exhaust it."""

from __future__ import annotations

import threading
from weakref import WeakKeyDictionary

_BUFFERS_AT_ONCE = 8  # no operation makes more than this many of the largest size


class Account:
    """Keeps the buffers of all queues within `limit` bytes.

    An operation asks for its buffers one by one, so threads that each held some could wait for
    each other for ever. Half of the limit is therefore a reserve. It is lent to one operation at
    a time, which can always finish.
    """

    def __init__(self, limit: int) -> None:
        self.largest_buffer = limit // 2 // _BUFFERS_AT_ONCE
        self._common = limit // 2
        # The keys are weak, since a thread can end without giving its memory back.
        self._held: WeakKeyDictionary[object, int] = WeakKeyDictionary()
        self._borrower: object | None = None
        self._changed = threading.Condition()

    def take(self, queue: object, size: int) -> None:
        """Wait until `queue` may make a buffer of `size` bytes."""

        def fits() -> bool:
            return sum(self._held.values()) + size <= self._common

        with self._changed:
            self._changed.wait_for(lambda: self._borrower in (None, queue) or fits())
            if not fits():
                self._borrower = queue
            self._held[queue] = self._held.get(queue, 0) + size

    def is_tight(self) -> bool:
        """Whether buffers that are kept for later would be in the way of other threads."""
        with self._changed:
            return sum(self._held.values()) > self._common // 2

    def settle(self, queue: object, kept: int) -> None:
        """Note that an operation has ended, and that its `queue` now holds only `kept` bytes."""
        with self._changed:
            self._held[queue] = kept
            if self._borrower is queue:
                self._borrower = None
            self._changed.notify_all()
