"""Reading a pipeline, and finding every mistake that needs no data."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Any

from daskproc import plugins, readers, tomo
from daskproc.errors import DaskprocError, MissingFileError, warn
from daskproc.pipelines import document
from daskproc.pipelines.calls import Call, refuse
from daskproc.pipelines.document import VERSION, Entries, Items, PipelineError
from daskproc.pipelines.outputs import OUTPUTS
from daskproc.pipelines.savu.process_list import is_process_list
from daskproc.pipelines.savu.translation import translate
from daskproc.saving import check_options
from daskproc.steps import STEPS, Step
from daskproc.steps.registry import spelt, step_named

# What `$name` may stand for without a step of that name: the input as it was opened, and the
# angles of the data that a step works on.
INPUT, ANGLES = "input", ("angles", "radians")
_KEYS = ("daskproc", "plugins", "open", "steps")


@contextmanager
def loaded(path: str | os.PathLike[str], settings: Mapping[str, Any]) -> Iterator[list[Call]]:
    """The calls of a pipeline or a Savu list, while its plugins are loaded.

    The first call opens the input. `settings` maps STEP.KEY to other values.
    """
    name, file = os.fspath(path), Path(path).expanduser().absolute()
    text: bytes | str
    try:
        with file.open("rb") as stream:
            text = stream.read(document.MOST_BYTES + 1)
    except FileNotFoundError:
        raise MissingFileError(f"the pipeline {name} does not exist") from None
    if is_process_list(str(file)):
        text, differences = translate(path)
        name = f"the translation of {name}"
        for difference in differences:
            warn(f"this differs from Savu's {difference}")
    top = _top_level(document.parse(text, name), name)
    with plugins.loaded_from(_plugin_files(top, file.parent)):
        yield _checked_calls(top, name, settings)


def _top_level(root: Any, name: str) -> Entries:
    if not isinstance(root, Entries):
        raise PipelineError(f"{name} is no pipeline, which has the keys daskproc and steps")
    top = Entries()
    for key, value in _distinct(root):
        if spelt(key) not in _KEYS:
            refuse(_KEYS, key, f"{root.places[key]}: there is no key")
        top[spelt(key)], top.places[spelt(key)] = value, root.places[key]
    if top.get("daskproc") not in (VERSION, str(VERSION)):
        found = f"is in format {top['daskproc']!r}" if "daskproc" in top else "names no format"
        raise PipelineError(f"{name} {found}; this daskproc reads `daskproc: {VERSION}`")
    if not isinstance(top.get("steps"), Items):
        place = top.places.get("steps", name)
        raise PipelineError(f"{place}: steps is a list, each begun with '- '")
    return top


def _plugin_files(top: Entries, folder: Path) -> list[Path]:
    listed = top.get("plugins") or []
    names = listed if isinstance(listed, list) else [listed]
    files = list(dict.fromkeys(folder / os.path.expanduser(str(name)) for name in names))
    if missing := [file for file in files if not file.is_file()]:
        raise PipelineError(
            f"{top.places['plugins']}: there is no file {missing[0]}; plugins lists Python files, "
            "by their paths from the pipeline's folder"
        )
    return files


def _checked_calls(top: Entries, name: str, settings: Mapping[str, Any]) -> list[Call]:
    items = zip(top["steps"], top["steps"].places, strict=True)
    calls = [_call(item, place) for item, place in items if item is not None]
    is_scan = any(call.step.scan == "whole" for call in calls)
    opener = Step(tomo.open_scan if is_scan else readers.open, name="open")
    calls.insert(
        0, _with_arguments(Call(opener, top.places.get("open", name), False), top.get("open"))
    )
    # A setting may replace a reference by a value, and so leave a step of a sound file unused.
    references = {name for call in calls for name in call.references()}
    for target, value in settings.items():
        _set(calls, target, value)
    for call in calls:
        call.check_complete()
    inputs = _inputs_of_each(calls)
    _check_scans(calls, inputs, is_scan)
    _check_outputs([call for call in calls[1:] if not call.is_step], name)
    _check_all_are_used(calls, inputs, references if settings else set())
    return calls


def _call(item: Any, place: str) -> Call:
    if isinstance(item, Entries) and len(item) == 1:
        ((item, given),) = item.items()
    elif isinstance(item, str):
        given = None
    else:
        raise PipelineError(f"{place}: a step is one name, with its arguments indented below it")
    try:
        step = known_step(item)
    except DaskprocError as error:
        raise PipelineError(f"{place}: {error}") from None
    return _with_arguments(Call(step, place, is_step=step not in OUTPUTS.values()), given)


def known_step(name: str) -> Step:
    """The step or output of this name, or an error that suggests the nearest."""
    if (step := OUTPUTS.get(spelt(name)) or step_named(name)) is None:
        known = [*OUTPUTS, *(step.name for step in STEPS.everything())]
        refuse(known, name, "there is no step", plugins.remark_on_broken_plugins())
    return step


def _with_arguments(call: Call, given: Any) -> Call:
    if isinstance(given, Entries):
        for key, value in _distinct(given):
            call.give(key, value, given.places[key])
    elif given is not None:
        call.give_first(given)
    return call


def _set(calls: list[Call], target: str, value: Any) -> None:
    step, *keys = target.split(".")
    place = f"the setting {target}"
    if not keys:
        raise PipelineError(f"{place} needs the form STEP.KEY")
    if step.isdecimal() and int(step) < len(calls):
        numbers = [int(step)]
    else:
        numbers = [n for n, call in enumerate(calls) if spelt(call.step.name) == spelt(step)]
    if not numbers:
        refuse({call.step.name for call in calls}, step, f"{place}: the pipeline has no step")
    if numbers[1:]:
        choices = " or ".join(".".join([str(number), *keys]) for number in numbers)
        raise PipelineError(f"{place}: there are {len(numbers)} such steps; write {choices}")
    call, word = calls[numbers[0]], spelt(keys[0])
    if keys[1:]:
        name = call.parameters[word].name if word in call.parameters else word
        present = call.arguments.get(name) or call.common.get(name) or {}
        value = {**present, ".".join(keys[1:]): value}
    call.give(keys[0], value, place)


def _inputs_of_each(calls: list[Call]) -> dict[Call, list[Call]]:
    """For each call, the one whose result it works on, and then those that it refers to."""
    current, named = calls[0], {INPUT: calls[0]}
    if references := current.references():
        raise PipelineError(f"{current.place}: no result such as ${references[0]} exists yet")
    inputs: dict[Call, list[Call]] = {current: []}
    for call in calls[1:]:
        wanted = [name for name in call.references() if name in named or name not in ANGLES]
        for name in filter(None, [call.source, *wanted]):
            if name not in named:
                refuse(named, name, f"{call.place}: no earlier step has the name")
        inputs[call] = [
            named[call.source] if call.source else current,
            *map(named.__getitem__, wanted),
        ]
        if call.step.gives_number and not call.name:
            raise PipelineError(
                f"{call.place}: {call.step.name} gives a number, so it needs a name, under which a "
                "later step takes it as $name"
            )
        if call.name:
            named[call.name] = call
        elif call.is_step:
            current = call
    return inputs


def _check_scans(calls: list[Call], inputs: dict[Call, list[Call]], is_scan: bool) -> None:
    gives_scan = {calls[0]: is_scan}
    for call in calls[1:]:
        gets_scan, takes = gives_scan[inputs[call][0]], call.step.scan
        if gets_scan and takes is None:
            raise PipelineError(f"{call.place}: {call.step.name} must come after normalize")
        if takes == "whole" and not gets_scan:
            raise PipelineError(f"{call.place}: {call.step.name} needs the raw scan")
        gives_scan[call] = gets_scan and takes == "each"


def _check_all_are_used(
    calls: list[Call], inputs: dict[Call, list[Call]], references: set[str]
) -> None:
    used = {given for call in calls for given in inputs[call]}
    used |= {call for call in calls if call.name in references}
    for call in calls:
        if call.is_step and call not in used:
            reason = (
                f"its name sets it aside, and no later step takes ${call.name}; to apply the step, "
                "leave the name out"
                if call.name
                else "no save or export comes after it"
            )
            raise PipelineError(
                f"{call.place}: the result of {call.step.name} goes nowhere, because {reason}"
            )


def _check_outputs(outputs: list[Call], name: str) -> None:
    if not outputs:
        raise PipelineError(f"{name} would write nothing; add a step such as `save: volume.nxs`")
    paths = []
    for call in outputs:
        text = call.arguments["path"]
        path = PurePath(str(text).casefold())
        is_name = isinstance(text, str) and path.parts and (text[0] != "$" or text[:2] == "$$")
        if not is_name or path.anchor or ".." in path.parts:
            raise PipelineError(f"{call.place}: {text!r} must be a name inside the scan's folder")
        if call.step.name == "save":
            try:
                check_options(text, call.arguments.keys() - call.step.parameters.keys())
            except DaskprocError as error:
                raise PipelineError(f"{call.place}: {error}") from None
        paths.append((path.parts, call.place))
    for (outer, first), (inner, second) in itertools.pairwise(sorted(paths)):
        if inner[: len(outer)] == outer:
            raise PipelineError(f"{second}: this output is, or lies in, that of {first}")


def _distinct(entries: Entries) -> Iterator[tuple[str, Any]]:
    seen = set()
    for key, value in entries.items():
        if spelt(key) in seen:
            raise PipelineError(f"{entries.places[key]}: {key} is given twice")
        seen.add(spelt(key))
        yield key, value
