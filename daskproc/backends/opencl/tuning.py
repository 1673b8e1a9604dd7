"""Choosing the work-group size of an operation: given, remembered, measured or the default."""

from __future__ import annotations

import math
import threading
import timeit
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from time import monotonic

from daskproc.backends.opencl import trials
from daskproc.backends.opencl.cache import Slot
from daskproc.backends.opencl.options import Options
from daskproc.backends.opencl.template import Template
from daskproc.errors import DeviceError

# A job with fewer elements than this would be finished sooner than the tuning.
WORTH_TUNING = 1 << 26


class Allowance:
    """Seconds that may still be spent on measuring."""

    def __init__(self, seconds: float = math.inf) -> None:
        self._left, self._longest_step = seconds, 0.0

    def has_room(self) -> bool:
        """Whether there is time for another step that is as long as the longest so far."""
        return self._left > self._longest_step

    def spend(self, since: float) -> None:
        """Charge for a step that began at `since`, by `time.monotonic`."""
        seconds = monotonic() - since
        self._left -= seconds
        self._longest_step = max(self._longest_step, seconds)


# The time for all measuring in this process that the user did not ask for. A step cannot be
# interrupted, so this is half of the ten seconds that a user may be kept waiting.
unasked = Allowance(5.0)
measuring = threading.RLock()  # one at a time, or the measurements would disturb each other


def group_size_for(template: Template, operation: str, options: Options, job_size: int) -> int:
    """A work-group size at which `operation` has given right answers in this process."""
    size = dict(options.tuning).get(operation)
    if size is not None and not template.fits(operation, size):
        raise DeviceError(
            f"daskproc.opencl.tuning asks for work-groups of {size}, but for {operation!r} "
            f"{template.device} allows only sizes like {sorted(template.group_sizes(operation))}"
        )
    if size is None:
        with measuring:
            size = _tuned(template, operation, options.cache, job_size >= WORTH_TUNING)
    size = size or template.group_sizes(operation)[0]
    template.require_right(operation, size)
    return size


@cache
def _tuned(template: Template, operation: str, folder: str | None, may_tune: bool) -> int | None:
    entry = entry_for(template, operation, folder)
    stored = entry.read()
    if type(stored) is int and stored in template.group_sizes(operation):
        return stored
    seconds = measure(template, operation, unasked) if may_tune else {}
    # If only one size was timed, nothing was compared, and a later run should try again.
    if len(seconds) > 1:
        entry.write(fastest(seconds))
    return fastest(seconds) if seconds else None


def entry_for(template: Template, operation: str, folder: str | None) -> Slot:
    return Slot(folder, {**template.identity, "measured": f"group size for {operation}"})


def measure(
    template: Template, operation: str, allowance: Allowance | None = None
) -> dict[int, float]:
    """The time of a typical tile at each work-group size. Sizes that go wrong are left out."""
    allowance = allowance or Allowance()
    seconds: dict[int, float] = {}
    if not allowance.has_room():
        return seconds
    began = monotonic()
    trial = typical_trial(template, operation)
    answer = trial.answer()
    for size in template.group_sizes(operation):
        run = partial(template.attempt, operation, size, trial)
        with suppress(DeviceError):  # some limits only show at the launch
            if template.is_right(operation, size) and trials.fingerprint(run()) == answer:
                seconds[size] = best_time(run)
        allowance.spend(began)
        if not allowance.has_room():
            break
        began = monotonic()
    return seconds


def typical_trial(template: Template, operation: str) -> trials.Trial:
    size = min(template.shape.tile_bytes, template.device.max_buffer // 2)
    return trials.timed(operation, template.itemsize, size)


def best_time(run: Callable[[], object]) -> float:
    return min(timeit.repeat(run, number=1, repeat=3))


def fastest(seconds: dict[int, float]) -> int:
    """Choose the first size whose time is within noise of the best, which favours the default."""
    return next(size for size, time in seconds.items() if time <= 1.05 * min(seconds.values()))
