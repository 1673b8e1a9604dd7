"""From the arguments of `save` to an output of a job. What can be refused now is refused."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from daskproc import engine
from daskproc.data import Data, Frames, as_data
from daskproc.data.choosing import chosen_axes
from daskproc.data.findings import Findings
from daskproc.errors import ArgumentError, ArgumentTypeError, OutputExistsError, ReadError, warn
from daskproc.fingerprints import Files
from daskproc.patterns import FrameAxes, Pattern
from daskproc.places import Url, locate, name_of
from daskproc.readers.contents import NUMERIC
from daskproc.saving import resuming
from daskproc.saving.formats import Format
from daskproc.saving.registry import check_options
from daskproc.saving.resuming import Identity
from daskproc.saving.sink import Writing
from daskproc.settings import resources
from daskproc.settings.folders import require_shared
from daskproc.sources import Source
from daskproc.storage import Destination, InStore, OnDisk, Protected, Uploaded
from daskproc.storage.staging import Staged


def prepare(
    a: Any,
    path: str | os.PathLike[str],
    inputs: Protected,
    *,
    overwrite: bool = False,
    resume: bool = False,
    pattern: str | Pattern | None = None,
    storage_options: Mapping[str, Any] | None = None,
    **given: Any,
) -> engine.Output:
    """The output for a job whose `inputs` are these. The other arguments are those of `save`."""
    options = {name: value for name, value in given.items() if value is not None}
    writer, place = check_options(path, options), locate(path, storage_options)
    models = [locate(options["like"], storage_options)] if "like" in options else []
    options |= dict(zip(["like"], models, strict=False))
    data, axes = _data_and_axes(a, pattern)
    contents, values, fill_value = writer.of(data, axes, place, options)
    findings = Findings(data._history, [values], data.size)
    identify = partial(Identity.of, [values], contents.facts(), options, Files(models))
    identity = identify()
    contents.found_at = findings.places
    contents.description["history"] = findings.listed
    contents.description |= {"fingerprint": identity.text} if identity.text else {}
    contents.check_description()

    protected = inputs.with_more(models)
    destination = _destination(place, contents, overwrite, protected)
    if resume and _is_finished(contents, destination, identity, overwrite):
        destination.tidy(is_finished=True)
        return engine.Output.finished(partial(contents.result, destination.place), destination)
    destination.check_free()
    if isinstance(destination, Staged):
        require_shared(destination.path.parent, scratch=isinstance(place, Url))
    sink = _resumable(contents, values, destination, identity) if resume else None
    sink = sink or Writing(contents, destination)
    done = {part for receipt in sink.kept for part in receipt.parts}

    def renewed() -> engine.Output | None:
        if identify() == identity:
            return None
        how: dict[str, Any] = {"overwrite": overwrite, "resume": resume, "pattern": pattern}
        return prepare(a, path, inputs, storage_options=storage_options, **how, **given)

    return engine.Output(
        sink,
        engine.Target(f"saving {name_of(place)}", partial(contents.pieces.divide, values, done)),
        destination,
        protected,
        known=[*findings.sources, *filter(None, [fill_value])],
        remember=findings.remember,
        checkpoints=resuming.checkpoints_of(destination) if sink.destination.work_name else None,
        renewed=renewed,
    )


def _data_and_axes(a: Any, pattern: str | Pattern | None) -> tuple[Data, FrameAxes]:
    data = as_data(a)
    if data.dtype.kind not in NUMERIC:
        raise ArgumentTypeError(f"only numbers can be saved, not {data.dtype}")
    if not data.ndim or 0 in data.shape:
        raise ArgumentError(f"the data has shape {data.shape}, so there is no frame to save")
    if pattern is None and isinstance(a, Frames):
        return data, a._axes
    pattern = Pattern(range(data.ndim)[-2:]) if pattern is None else pattern
    return data, chosen_axes(data.dims, data.patterns, pattern, None, None)


def _destination(place: str, contents: Format, overwrite: bool, inputs: Protected) -> Destination:
    if not isinstance(place, Url):
        return OnDisk.at(place, contents, overwrite, inputs)
    if not contents.is_folder:
        return Uploaded.at(place, contents, overwrite, inputs)
    return InStore.at(place, place, contents.last_file, contents.is_own_file, inputs)


def _is_finished(
    contents: Format, destination: Destination, identity: Identity, overwrite: bool
) -> bool:
    """Whether this very job has made what is there. That of another is replaced only on request."""
    try:
        if not destination.exists():
            return False
        change = identity.change_since(contents.fingerprint_at(destination.place))
    except ReadError:  # whatever is there, the destination decides about it
        return False
    if change and not overwrite:
        raise OutputExistsError(
            f"{destination.place} exists, but {change}; choose another name, or also give "
            "overwrite=True or --overwrite"
        )
    if change:
        warn(f"making {destination.place} again: {change}")
    return not change


def _resumable(
    contents: Format, values: Source, destination: Destination, identity: Identity
) -> Writing | None:
    if identity.fingerprint is None:
        warn(f"if {destination.place} is stopped, it will start again, as {identity.lack}")
        return None
    stopped = resuming.to_go_on_with(destination.stopped(), identity, destination.place)
    if stopped:  # another budget may have chosen other chunks
        earlier = replace(contents.pieces, shape=tuple(stopped.note["chunk"]))
        if earlier.least_memory(values) <= max(
            resources().memory, contents.pieces.least_memory(values)
        ):
            contents.pieces = earlier
        else:
            warn(f"starting {destination.place} again: the budget cannot hold its earlier chunks")
            stopped = None
    note = {"fingerprint": identity.text, "chunk": contents.pieces.shape}
    return resuming.keeping(contents, destination, note, stopped)
