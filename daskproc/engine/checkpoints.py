"""The stages of a job that can be resumed. They outlast it, in a hidden folder beside its output.

A stage's files are named after the fingerprint of its source and after its chunks. A note for each
costly step says in which chunks it was begun, so that a job with another budget goes on in those.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from daskproc.engine.axis_chunks import Index, digest
from daskproc.engine.costs import ChunkPositions
from daskproc.engine.passes import Pass, Stage
from daskproc.engine.scattering import run_each
from daskproc.engine.scratch import files
from daskproc.fingerprints import NoFingerprintError
from daskproc.sources import Source, fingerprint
from daskproc.sources.picks import Box, Positions, as_array, union
from daskproc.storage import system
from daskproc.storage.destination import sealed, unsealed
from daskproc.storage.temporary import Folder, FolderRequest


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # Whether to go on in the earlier job's chunks. A smaller budget may not hold those.
        self.adopts = True
        self._fingerprints: dict[str, str | None] = {}
        self._sound: dict[str, frozenset[Index]] = {}

    def covers(self, source: Source) -> bool:
        return self._fingerprint(source) is not None and not source.dtype.hasobject

    def begun_in(self, maker: Source, region: Box) -> ChunkPositions | None:
        """The chunks in which an earlier job began to make this very `region`, if it did."""
        note = self._note(maker)
        chunk_positions = (
            [list(map(_positions, along)) for along in note["parts"]] if note else None
        )
        if chunk_positions is None or len(chunk_positions) != len(region):
            return None
        pairs = zip(map(union, chunk_positions), region, strict=True)
        is_same = all(np.array_equal(as_array(old), as_array(new)) for old, new in pairs)
        return chunk_positions if is_same else None

    def kept(self, stage: Stage, maker: Source | None) -> Stage:
        """The stage as one that outlasts the job, with the chunks that are there already."""
        stage_chunks, source = stage.chunks, self._fingerprint(stage.source)
        note = self._note(maker) if maker else None
        if layout := note and note["layouts"].get(f"{source} {_chunks_of(stage)}"):
            stage_chunks.order = tuple(layout["order"])
            stage_chunks.slots = (
                None if layout["slots"] is None else np.array(layout["slots"], np.intp)
            )
        name = digest(source, _chunks_of(stage), _layout(stage))
        if name not in self._sound:
            self._sound[name] = self._verified(name, stage)
        return replace(stage, checkpoint=name, done=self._sound[name])

    def opening(self, passes: Sequence[Pass]) -> Any:
        """A function that makes the folder ready for these passes, and gives it."""
        stages = [stage for each in passes for stage in each.stages if stage.checkpoint]
        notes = {
            f"{self._fingerprint(each.maker)}.json": sealed(self._note_of(each))
            for each in passes
            if each.maker and each.stages[0].checkpoint
        }
        missing = sum(
            s.chunks.nbytes * (1 - len(s.done) / np.prod(s.chunks.counts)) for s in stages
        )
        request = FolderRequest(self.folder.parent, "", int(missing), "save somewhere else")
        return partial(_opened, request, self.folder, notes, {str(s.checkpoint) for s in stages})

    def _fingerprint(self, source: Source) -> str | None:
        if source.key not in self._fingerprints:
            self._fingerprints[source.key] = None
            with suppress(NoFingerprintError):
                self._fingerprints[source.key] = digest(fingerprint([source]))
        return self._fingerprints[source.key]

    def _note(self, maker: Source) -> Any:
        if not (self.adopts and self.folder.exists()):
            return None
        with suppress(OSError):
            return unsealed((self.folder / f"{self._fingerprint(maker)}.json").read_bytes())
        return None

    def _note_of(self, fill: Pass) -> dict[str, Any]:
        layouts = {
            f"{self._fingerprint(stage.source)} {_chunks_of(stage)}": _layout(stage)
            for stage in fill.stages
        }
        chunk_positions = [list(map(_as_json, along)) for along in fill.grid.chunk_positions]
        return {"parts": chunk_positions, "layouts": layouts}

    def _verified(self, name: str, stage: Stage) -> frozenset[Index]:
        if not self.folder.exists():
            return frozenset()
        chunks = itertools.product(*map(range, stage.chunks.counts))
        found = [chunk for chunk in chunks if files.path_of(self.folder, name, chunk).exists()]
        are_sound = run_each(files.is_sound, [files.path_of(self.folder, name, c) for c in found])
        return frozenset(itertools.compress(found, are_sound))


def _opened(request: FolderRequest, path: Path, notes: dict[str, bytes], names: set[str]) -> Folder:
    """What no stage of this job has a use for goes first, to make room."""
    with system.writing(f"scratch in {path}"):
        for file in path.iterdir() if path.exists() else ():
            if file.name not in notes and file.name.rpartition(" ")[2] not in names:
                file.unlink(missing_ok=True)
        request.create(path)
        for name, note in notes.items():
            system.write_whole(path / name, note)
    return Folder(path)


def _chunks_of(stage: Stage) -> str:
    return digest(
        [(_as_json(stage_axis.region), stage_axis.edges) for stage_axis in stage.chunks.axes]
    )


def _layout(stage: Stage) -> dict[str, Any]:
    slots = stage.chunks.slots
    return {"order": list(stage.chunks.order), "slots": None if slots is None else slots.tolist()}


def _as_json(positions: Positions) -> Any:
    if isinstance(positions, range):
        return {"range": [int(positions.start), int(positions.stop), int(positions.step)]}
    return positions.tolist()


def _positions(stored: Any) -> Positions:
    return range(*stored["range"]) if isinstance(stored, dict) else np.array(stored, np.intp)
