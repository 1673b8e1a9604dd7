"""`save` and `export` in a pipeline. They say what is wanted, and one job then writes it all."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from daskproc import engine, saving
from daskproc.data import Data, Frames
from daskproc.export import sink
from daskproc.export.frames import frame_fields, sampler_named
from daskproc.patterns import Pattern
from daskproc.records.site import WriterOptions
from daskproc.steps import Step
from daskproc.storage import Protected


@dataclass(frozen=True)
class Writing:
    """Where and how one scan's outputs are written."""

    folder: Path
    inputs: Protected
    resume: bool
    overwrite: bool


@dataclass(frozen=True)
class Wanted:
    data: Data
    prepare: Callable[[Writing], engine.Output]


def save(data: Data, path: str, pattern: Any = None, **options: Any) -> Wanted:
    """Write the data to `path` in the scan's folder, as `dp.save` does, and with its options."""

    def prepare(how: Writing) -> engine.Output:
        given = data if pattern is None else _frames_of(data, pattern)
        place = os.path.join(how.folder, path)
        return saving.prepare(
            given, place, how.inputs, overwrite=how.overwrite, resume=how.resume, **options
        )

    return Wanted(data, prepare)


def export(
    data: Data,
    path: str,
    pattern: Any = None,
    sample: str = "sequential",
    num_samples: int | None = None,
    seed: int | None = None,
    shards: int | None = None,
    widen: bool = False,
) -> Wanted:
    """Write frames as records to `path` in the scan's folder, as `daskproc export` does."""

    def prepare(how: Writing) -> engine.Output:
        fields = frame_fields(_frames_of(data, pattern))
        mode = "resume" if how.resume else "overwrite" if how.overwrite else "create"
        sampler = sampler_named(sample, num_samples, seed)
        options = WriterOptions(shards, widen=widen)
        return sink.prepare(
            how.folder / path,
            fields,
            sampler,
            mode,
            options,
            inputs=how.inputs,
            overwrite=how.overwrite,
        )

    return Wanted(data, prepare)


OUTPUTS = {function.__name__: Step(function) for function in (save, export)}


def _frames_of(data: Data, pattern: Any) -> Frames[Data]:
    """By a pattern's name or its axes; by default, the last two."""
    if isinstance(pattern, str | Pattern):
        return data.frames(pattern)
    return data.frames(Pattern(range(data.ndim)[-2:] if pattern is None else pattern))
