"""Small JSON files that say what a change to a dataset consists of."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from daskproc.errors import ReadError
from daskproc.records.header import DAMAGE
from daskproc.records.metadata import VERSION, NewerFormatError, check_length, check_version, parse
from daskproc.storage.system import write_whole


def write_note(path: Path, note: Mapping[str, Any]) -> None:
    write_whole(path, json.dumps({"version": VERSION, **note}).encode())


def read_note(path: Path, **types: type) -> dict[str, Any] | None:
    """Read what `write_note` wrote, and check the types of its values.

    Return None if it is missing.
    """
    try:
        if not path.is_file():
            return None
        check_length(path.stat().st_size)
        note = parse(path.read_text("utf-8"))
        check_version(note["version"])
        if not all(isinstance(note[key], kind) for key, kind in types.items()):
            raise TypeError
    except FileNotFoundError:
        return None
    except OSError as error:
        raise ReadError(f"cannot read {path}: {error.strerror}") from error
    except NewerFormatError as error:
        raise ReadError(f"{path} {error}") from None
    except DAMAGE as error:
        raise ReadError(f"{path} is damaged") from error
    return note
