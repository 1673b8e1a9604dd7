"""Measurements kept on disk, a small JSON file for each. Losing one only costs measuring again."""

from __future__ import annotations

import hashlib
import json
import os
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

_VERSION = 1
_LARGEST_FILE = 1 << 16


class Slot:
    """The file that keeps one measurement.

    `subject` lists everything that the measurement depends on.
    """

    def __init__(self, folder: str | None, subject: Mapping[str, str]) -> None:
        self._header = {"version": _VERSION, "subject": dict(subject)}
        digest = hashlib.sha256(json.dumps(self._header, sort_keys=True).encode()).hexdigest()
        self.path = Path(folder or platformdirs.user_cache_dir("daskproc"), f"{digest[:32]}.json")

    def read(self) -> Any:
        """The stored value, or None. The caller checks that it makes sense."""
        with suppress(OSError, ValueError, RecursionError), self.path.open("rb") as file:
            content = json.loads(file.read(_LARGEST_FILE))
            if isinstance(content, dict) and content.items() >= self._header.items():
                return content.get("value")
        return None

    def write(self, value: Any) -> bool:
        """Store `value` if the folder is writable.

        If several processes do, one's value is kept whole.
        """
        aside = self.path.with_suffix(f".{uuid.uuid4().hex}.tmp")
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            aside.write_text(json.dumps({**self._header, "value": value}, indent=1) + "\n")
            os.replace(aside, self.path)
        except OSError:
            with suppress(OSError):
                aside.unlink()
            return False
        return True
