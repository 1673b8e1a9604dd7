"""The devices of this machine, and which of them this process takes."""

from __future__ import annotations

import itertools
import os
import socket
import tempfile
import threading
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from daskproc.backends.opencl.driver import INSTALL_DRIVER, cl, raw_devices
from daskproc.backends.opencl.memory import Account
from daskproc.backends.opencl.queues import Queue
from daskproc.errors import DeviceError
from daskproc.storage.locks import BusyError, Lock

_KINDS = ("gpu", "accelerator", "cpu")  # in order of preference
_lock = threading.RLock()


class Device:
    """One device, with this process's context on it and a queue for each thread."""

    def __init__(self, number: int, raw: Any) -> None:
        self.number, self.raw = number, raw
        self.name: str = raw.name.strip()
        self.platform: str = raw.platform.name.strip()
        self.driver: str = raw.driver_version.strip()
        kinds = [kind for kind in _KINDS if raw.type & getattr(cl.device_type, kind.upper())]
        self.kind = kinds[0] if kinds else "accelerator"
        self.fault: str | None = None  # why the device is refused, once it has failed a check
        # The other half is for the driver, the display and other processes.
        self.account = Account(raw.global_mem_size // 2)
        self._threads = threading.local()

    def __str__(self) -> str:
        return f"device {self.number} ({self.name}, driver {self.driver})"

    @cached_property
    def context(self) -> Any:
        return cl.Context([self.raw])

    @property
    def queue(self) -> Queue:
        if not hasattr(self._threads, "queue"):
            with _lock:
                self._threads.queue = Queue(self.context, self.account)
        return self._threads.queue

    @property
    def max_buffer(self) -> int:
        """The largest buffer to make. Many threads share the device, and each holds several."""
        return int(min(self.raw.max_mem_alloc_size, self.account.largest_buffer, 1 << 30))

    def matches(self, wanted: str) -> bool:
        if wanted.isdecimal() and len(wanted) <= 2:  # longer numbers are models, such as 4090
            return int(wanted) == self.number
        if wanted in _KINDS:
            return wanted == self.kind
        return wanted in f"{self.platform} {self.name} {self.driver}".lower()


def all_devices() -> list[Device]:
    with _lock:
        return _discover()


@cache
def _discover() -> list[Device]:
    return [Device(number, raw) for number, raw in enumerate(raw_devices())]


def candidates(wanted: str | None) -> list[Device]:
    """The devices that fit the `device` setting, in the order in which this process tries them."""
    devices = all_devices()
    if not devices:
        raise DeviceError(f"there is no OpenCL device; {INSTALL_DRIVER}")
    fitting = [device for device in devices if wanted is None or device.matches(wanted)]
    if not fitting:
        listed = ", ".join(map(str, devices))
        raise DeviceError(f"daskproc.opencl.device is {wanted!r}, but there is only {listed}")
    # A GPU with memory of its own comes before one that is built into the processor.
    fitting.sort(key=lambda device: (_KINDS.index(device.kind), device.raw.host_unified_memory))
    best = equals(fitting[0], fitting)
    first = process_slot() % len(best) if len(best) > 1 else 0
    return best[first:] + best[:first] + [device for device in fitting if device not in best]


def equals(device: Device, among: list[Device]) -> list[Device]:
    """List the devices over which workers are spread: those with the driver and
    kind of `device`."""
    return [d for d in among if d.raw.platform == device.raw.platform and d.kind == device.kind]


def process_slot() -> int:
    """The lowest number that no other living process of this user holds on this machine."""
    with _lock:
        return _claim_slot()[0]


@cache
def _claim_slot() -> tuple[int, Lock | None]:
    # A lock works under any launcher, and passes to a dead worker's successor. The cache holds it.
    user = os.getuid() if hasattr(os, "getuid") else ""  # Windows gives each user a folder
    name = f"daskproc-devices-{user}-{socket.gethostname()}"
    with suppress(OSError):
        for slot in itertools.count():
            with suppress(BusyError):
                return slot, Lock(Path(tempfile.gettempdir(), f"{name}-{slot}"), seconds=0)
    return os.getpid() % 64, None  # without locks, spread by chance
