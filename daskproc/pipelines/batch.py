"""Running a pipeline for many scans, as one job for each."""

from __future__ import annotations

import os
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from daskproc import engine
from daskproc.display import Displayed, Sheet, Summary
from daskproc.errors import ArgumentError, DaskprocError
from daskproc.pipelines.calls import Call
from daskproc.pipelines.checking import INPUT, loaded
from daskproc.pipelines.outputs import Wanted, Writing
from daskproc.places import folder_of, is_url, locate, public
from daskproc.sources import input_files
from daskproc.storage import Protected
from daskproc.tomo.sinograms import Sinograms

PathLike = str | os.PathLike[str]


@dataclass
class ScanResult:
    """What became of one input of a pipeline.

    Attributes
    ----------
    input : str
        The input's path, as it was given.
    folder : pathlib.Path
        The folder of its outputs.
    status : {"done", "skipped", "planned", "failed"}
        How it ended. It is skipped if all its outputs were up to date, and planned in a dry run.
    seconds : float
        How long it took.
    values : dict of str to float
        The numbers that named steps have found, such as the centre.
    plan : JobPlan or None
        In a dry run, the plan of its job.
    error : str or None
        Why it failed, if it did.
    """

    input: str
    folder: Path
    status: str = "failed"
    seconds: float = 0
    values: dict[str, float] = field(default_factory=dict)  # of named steps, such as the centre
    plan: engine.JobPlan | None = None  # of a dry run
    error: str | None = None

    @property
    def remark(self) -> str:
        """The error, or else the values that were found, as one line of text."""
        return self.error or ", ".join(f"{name} {value:g}" for name, value in self.values.items())


class Batch(Displayed, list[ScanResult]):
    """A list with a `ScanResult` for each input of `run`, which shows itself as a table."""

    def _summary(self) -> Summary:
        counts = Counter(result.status for result in self)
        return Summary(", ".join(f"{count} {status}" for status, count in counts.items()), {})

    def _panels(self) -> Sequence[Sheet]:
        width = max(len(result.remark) for result in self)
        rows = [[r.input, r.status, f"{r.seconds:.1f}", r.remark.ljust(width)] for r in self]
        return [Sheet([["scan", "status", "seconds", ""], *rows])]


class BatchError(DaskprocError, RuntimeError):
    """Some scans failed. `batch` tells of them all."""

    batch: Batch


def run(
    pipeline: PathLike,
    inputs: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    settings: Mapping[str, Any] | None = None,
    dry_run: bool = False,
    resume: bool = False,
    skip_existing: bool = False,
    overwrite: bool = False,
    report: Callable[[ScanResult], object] | None = None,
) -> Batch:
    """Run a pipeline for each of some inputs, as one job for each.

    Parameters
    ----------
    pipeline : str or PathLike
        The file that lists the steps, or a Savu process list.
    inputs : str, PathLike or an iterable of them
        The files or URLs to process.
    out : str or PathLike
        The folder for the outputs. Those of each input go into a subfolder that is named after it.
    settings : dict, optional
        Values to use in place of the file's, such as ``{"reconstruct.center": 295}``.
    dry_run : bool, default False
        Only plan each job, and write nothing.
    resume : bool, default False
        Keep the outputs that the same steps have made of the same input, and go on with those that
        were stopped.
    skip_existing : bool, default False
        Another name for `resume`.
    overwrite : bool, default False
        Replace earlier outputs. With `resume`, replace only those that are out of date.
    report : callable, optional
        It is called with each input's `ScanResult`, as soon as there is one.

    Returns
    -------
    Batch
        A list with a `ScanResult` for each input.

    Raises
    ------
    DaskprocError
        If any input fails. The others are processed first, and the error has the list as `batch`.

    Examples
    --------
    >>> np.save("ramp.npy", np.arange(24.0).reshape(2, 3, 4))
    >>> with open("grey.yaml", "w") as file:
    ...     print("daskproc: 1", file=file)
    ...     print("steps: [rescale, save: grey.tif]", file=file)
    >>> dp.run("grey.yaml", "ramp.npy", "out")[0].status
    'done'
    >>> dp.open("out/ramp/grey.tif").dtype
    dtype('uint8')
    """
    if is_url(os.fspath(out)):
        raise ArgumentError("a pipeline writes to a folder, not to a URL")
    given = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    places = {locate(path): public(os.fspath(path)) for path in given}
    if not places:
        raise ArgumentError("the list of inputs is empty")
    batch, protected = Batch(), Protected(places)
    with loaded(pipeline, settings or {}) as calls:
        for (place, shown), stem in zip(places.items(), _stems(list(places)), strict=True):
            result, started = ScanResult(shown, Path(out).expanduser() / stem), time.perf_counter()
            writing = Writing(result.folder, protected, resume or skip_existing, overwrite)
            try:
                _run_one(calls, place, writing, result, dry_run)
            except Exception as error:
                kind = "" if isinstance(error, DaskprocError) else f"{type(error).__name__}: "
                result.error = " ".join([f"{kind}{error}", *getattr(error, "__notes__", ())])
            result.seconds = time.perf_counter() - started
            batch.append(result)
            if report:
                report(result)
    if failed := [result for result in batch if result.error]:
        summary = BatchError(
            f"{len(failed)} of {len(batch)} scans failed; {failed[0].input}: {failed[0].error}"
        )
        summary.batch = batch
        raise summary
    return batch


def _run_one(
    calls: list[Call], place: str, writing: Writing, result: ScanResult, dry_run: bool
) -> None:
    named, wanted = _through_the_steps(calls, place)
    read = input_files(source for output in wanted for source in output.data._masked)
    writing = replace(writing, inputs=writing.inputs.with_more(read))
    outputs = [output.prepare(writing) for output in wanted]
    if all(output.is_finished for output in outputs):
        result.status = "skipped"
        return
    job = engine.Job(outputs, result.folder.name, list, is_due=not dry_run)
    if dry_run:
        result.status, result.plan = "planned", job.plan
        return
    job.compute()
    result.status = "done"
    for name, data in named.items():
        numbers = [value for value in data._history.found.values() if isinstance(value, float)]
        if numbers and not getattr(data, "ndim", 1):
            result.values[name] = numbers[0]


def _through_the_steps(calls: list[Call], place: str) -> tuple[dict[str, Any], list[Wanted]]:
    """The lazy results that have names, and what is to be written."""
    named: dict[str, Any] = {}
    wanted = []
    current: Any = place
    for call in [_for_input(calls[0], place), *calls[1:]]:
        data = named[call.source] if call.source else current
        try:
            made = call.run(data, partial(_referred_to, named, data))
        except Exception as error:
            error.add_note(f"({call.place})" if named else "(open)")
            raise
        if isinstance(made, Wanted):
            wanted.append(made)
        elif call.name:
            named[call.name] = made
        else:
            current = made
            named.setdefault(INPUT, made)
    return named, wanted


def _for_input(opening: Call, place: str) -> Call:
    """The call that opens one input, with that input's `{folder}`, `{name}` and `{stem}`."""
    path = PurePath(public(place).rstrip("/"))
    parts = {"folder": str(folder_of(place)), "name": path.name, "stem": path.stem}

    def filled(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(filled, value))
        if not isinstance(value, str):
            return value
        text = re.sub(r"\{(folder|name|stem)\}", lambda found: parts[found[1]], value)
        return f"${text}" if text.startswith("$") and not value.startswith("$") else text

    return replace(opening, arguments={k: filled(v) for k, v in opening.arguments.items()})


def _referred_to(named: Mapping[str, Any], data: Any, name: str) -> Any:
    """The value of `$name` for a step that works on `data`."""
    if name in named:
        return named[name]
    degrees = Sinograms.of(data).degrees(None)
    return np.radians(degrees) if name == "radians" else degrees


def _stems(places: Sequence[str]) -> list[str]:
    """Each input's stem. Equal ones get their folders' names too, and at last their suffixes."""
    paths = [PurePath(public(place).rstrip("/")) for place in places]
    stems = [p.name if os.path.isdir(p) and p.suffix != ".zarr" else p.stem for p in paths]
    siblings = Counter((p.parent, stem.casefold()) for p, stem in zip(paths, stems, strict=True))
    names = [
        stem if siblings[path.parent, stem.casefold()] == 1 else path.name.replace(".", "_")
        for path, stem in zip(paths, stems, strict=True)
    ]
    for level in range(2, max(len(path.parts) for path in paths) + 2):
        counts = Counter(name.casefold() for name in names)
        if len(counts) == len(names):
            return names
        names = [
            f"{path.parts[-level]}_{name}"
            if counts[name.casefold()] > 1 and level < len(path.parts)
            else name
            for path, name in zip(paths, names, strict=True)
        ]
    raise ArgumentError(f"two inputs would share the folder {counts.most_common(1)[0][0]}")
