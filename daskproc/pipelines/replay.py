"""A stored history as a pipeline that gives the same values. Nothing that it names is run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from daskproc.fingerprints.code import source_digest
from daskproc.pipelines import document
from daskproc.pipelines.calls import COMMON_KEYS
from daskproc.pipelines.checking import INPUT
from daskproc.pipelines.document import VERSION, PipelineError
from daskproc.steps import STEPS, HistoryEntry
from daskproc.steps.history import restored
from daskproc.steps.recording import plugin_of

_OPENERS = ("open", "open_scan")


def as_pipeline(history: Sequence[Mapping[str, Any]], output: str) -> str:
    """The steps since the input was opened, and then a `save` as `output`."""
    opening, *entries = _since_opening(restored(history))
    steps = {entry: _step_name(entry) for entry in entries}
    if opening.name == "open_scan" and not any(_takes_a_scan(name) for name in steps.values()):
        raise _cannot("no step takes the whole scan that was opened")
    names = {opening: INPUT} | _names_of_side_results(entries)
    lines = [f"# The input was {opening.arguments.get('path')!a}.", f"daskproc: {VERSION}"]
    if files := {entry.details.get("plugin", {}).get("file") for entry in entries} - {None}:
        lines.append(f"plugins: {document.as_text(sorted(files))}")
    if arguments := _arguments(opening, names, "path"):
        lines.append(f"open: {document.as_text(arguments)}")
    lines.append("steps:")
    current = opening
    for entry in entries:
        arguments = _arguments(entry, names)
        if clash := arguments.keys() & {*COMMON_KEYS} - {"sweep"}:
            raise _cannot(f"its step {entry.name} has an argument named {min(clash)}")
        if entry.inputs[0] is not current:
            arguments["from"] = f"${names[entry.inputs[0]]}"
        if "result" in entry.details:
            arguments["pick"] = entry.details["result"]
        if entry in names:
            arguments["name"] = names[entry]
        else:
            current = entry
        name = document.as_text(steps[entry])
        lines.append(f"  - {name}: {document.as_text(arguments)}" if arguments else f"  - {name}")
    path = f"${output}" if output.startswith("$") else output
    return "\n".join([*lines, f"  - save: {document.as_text(path)}", ""])


def _since_opening(last: HistoryEntry | None) -> list[HistoryEntry]:
    """The entry that opened the input, and all after it, each after its inputs."""
    needed = [last] if last else []
    seen = set(needed)
    for entry in needed:
        if "abridged" not in entry.details:
            raise _cannot(
                f"daskproc {entry.version} did not record its arguments exactly; use that release"
            )
        if entry.name not in _OPENERS:
            fresh = [given for given in dict.fromkeys(entry.inputs) if given not in seen]
            seen.update(fresh)
            needed += fresh
    starts = [entry for entry in needed if entry.name in _OPENERS or not entry.inputs]
    if last is None or any(entry.name not in _OPENERS for entry in starts):
        raise _cannot("not all of its data came from a file")
    if starts[1:]:
        raise _cannot("it was made of several inputs")
    return [*starts, *(entry for entry in last.in_order() if entry in seen and entry not in starts)]


def _names_of_side_results(entries: list[HistoryEntry]) -> dict[HistoryEntry, str]:
    """A result needs no name if it is only ever the data of the steps that directly follow it."""
    uses = defaultdict(list)
    for place, entry in enumerate(entries):
        for number, given in enumerate(entry.inputs):
            uses[given].append((place, number))
    names, next_unnamed = {}, len(entries)
    for place, entry in reversed(list(enumerate(entries))):
        if all(number == 0 and user <= next_unnamed for user, number in uses[entry]):
            next_unnamed = place
        else:
            names[entry] = f"{entry.name.removeprefix('find_')}_{place + 1}"
    return names


def _step_name(entry: HistoryEntry) -> str:
    """What a pipeline calls the very step that was taken."""
    for file, digest in entry.details.get("sources", {}).items():
        if source_digest(file) != digest:
            raise _cannot(f"{file}, which has code of {entry.name}, has changed or gone since")
    plugin = entry.details.get("plugin")
    if plugin and "file" in plugin:
        if source_digest(plugin["file"]) != plugin["source"]:
            raise _cannot(f"the plugin {plugin['file']} has changed or gone since")
        return entry.name
    for step in STEPS.from_packages() if plugin else STEPS.built_in():
        if step.name == entry.name and (not plugin or plugin_of(step) == plugin):
            if plugin and plugin["module"] == "__main__":
                break
            return step.full_name if plugin else step.name
    if plugin:
        raise _cannot(f"its step {entry.name} is not installed as it was in {plugin['module']}")
    raise _cannot(f"it was made with {entry.name}, which is no step of a pipeline")


def _takes_a_scan(name: str) -> bool:
    """A pipeline opens its input as a scan only for such a step. That of a file may be one."""
    steps = [step for step in STEPS.everything() if name in (step.name, step.full_name)]
    return not steps or steps[0].scan == "whole"


def _arguments(
    entry: HistoryEntry, names: Mapping[HistoryEntry, str], *left_out: str
) -> dict[str, Any]:
    """All that have a value, so that a later change to a default makes no difference."""
    if abridged := [name for name in entry.details["abridged"] if name not in left_out]:
        shown = entry.arguments[abridged[0]]
        raise _cannot(f"of the argument {abridged[0]} of {entry.name}, it has only {shown!r:.200}")
    references = {f"${number}": given for number, given in enumerate(entry.inputs)}

    def named(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: named(item) for key, item in value.items()}
        if isinstance(value, list):
            return [named(item) for item in value]
        is_reference = isinstance(value, str) and value in references
        return f"${names[references[value]]}" if is_reference else value

    unset = entry.details.get("defaults", entry.arguments if entry.name in _OPENERS else ())
    return {
        name.rstrip("_") if name == "with_" else name: named(value)
        for name, value in entry.arguments.items()
        if name not in left_out and not (name in unset and value in (None, []))
    }


def _cannot(reason: str) -> PipelineError:
    return PipelineError(f"no pipeline makes this again: {reason}")
