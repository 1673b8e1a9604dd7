"""Earlier work on an output is used only under an equal fingerprint, and once it is checked."""

from __future__ import annotations

import itertools
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from daskproc import engine
from daskproc.errors import DaskprocError, warn
from daskproc.fingerprints import Fingerprint, NoFingerprintError
from daskproc.places import Url
from daskproc.saving.sink import Contents, Receipt, Writing
from daskproc.settings.folders import require_shared
from daskproc.sources import Source, fingerprint
from daskproc.storage import Destination, Extent, Stopped
from daskproc.storage.destination import unsealed


@dataclass(frozen=True)
class Identity:
    """The fingerprint of an output, or the reason why it has none."""

    fingerprint: Fingerprint | None
    lack: str = ""

    @classmethod
    def of(cls, sources: Iterable[Source | None], *details: Any) -> Identity:
        try:
            return cls(fingerprint(filter(None, sources), *details))
        except NoFingerprintError as error:
            return cls(None, str(error))

    @property
    def text(self) -> str | None:
        return None if self.fingerprint is None else str(self.fingerprint)

    def change_since(self, stored: Any) -> str | None:
        """Why what was made under the `stored` fingerprint cannot stand for this, if it cannot."""
        if self.fingerprint is None:
            return f"there is no telling whether this job is the same, as {self.lack}"
        if not isinstance(stored, str):
            return "it does not say how it was made, as outputs before daskproc 0.3 do not"
        return self.fingerprint.change_since(stored)


def to_go_on_with(stopped: Stopped | None, identity: Identity, place: object) -> Stopped | None:
    """The stopped work, if it is this job's. If not, the user is told why it starts again."""
    if stopped and (change := identity.change_since(stopped.note.get("fingerprint"))):
        warn(f"starting {place} again, and not from the work that was kept: {change}")
        return None
    return stopped


def keeping(
    contents: Contents, destination: Destination, note: dict[str, Any], stopped: Stopped | None
) -> Writing:
    """A sink whose work outlasts the job. It takes up whatever of the `stopped` work is sound."""
    if stopped:
        earlier = replace(destination, work_name=stopped.name)
        tree, stored = earlier.kept()
        receipts = [_receipt(*fields) for fields in map(unsealed, stored) if fields]
        are_sound = engine.run_each(partial(contents.is_sound, tree), receipts)
        if kept := list(itertools.compress(receipts, are_sound)):
            return Writing(contents, earlier, note, kept, stopped.note["digest"])
    return Writing(contents, replace(destination, work_name=uuid.uuid4().hex[:16]), note)


def checkpoints_of(destination: Destination) -> Path | None:
    """Where a job keeps its stages. For a store that is in scratch, if all workers share it."""
    if isinstance(destination.place, Url):
        try:
            require_shared(destination.checkpoints.parent, scratch=True)
        except DaskprocError:
            return None
    return destination.checkpoints


def _receipt(parts: list[int], checks: list[list[int]], extents: list[list[Any]]) -> Receipt:
    rows = np.array(checks, np.int64).reshape(-1, 2)
    return Receipt(parts, rows, [Extent(*extent) for extent in extents])
