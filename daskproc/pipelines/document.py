"""YAML as plain values that remember their lines."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from daskproc.errors import ArgumentError

VERSION = 1  # of the format, which a pipeline gives as `daskproc: 1`
MOST_BYTES = 256 << 10
_MOST_VALUES, _DEEPEST = 100_000, 20  # once aliases are expanded
_TAG = "tag:yaml.org,2002:"
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_FLOAT = re.compile(r"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|\.?inf)|\.?nan", re.ASCII)


class PipelineError(ArgumentError):
    """A pipeline cannot be run as it is written."""


class Entries(dict[Any, Any]):
    """A mapping, with the place of each key, as a message names it."""

    def __init__(self) -> None:
        self.places: dict[Any, str] = {}


class Items(list[Any]):
    def __init__(self) -> None:
        self.places: list[str] = []


def parse(text: bytes | str, name: str) -> Any:
    if len(text) > MOST_BYTES:
        raise PipelineError(f"{name} is over {MOST_BYTES >> 10} KiB, which no pipeline is")
    try:
        depth = 0
        for event in yaml.parse(text, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > _DEEPEST:
                raise PipelineError(f"{name} is nested more than {_DEEPEST} deep")
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = " ".join(filter(None, [error.context, error.problem]))
        raise PipelineError(f"{name}, line {line}: this is not YAML: {problem}") from None
    except yaml.YAMLError as error:
        reason = str(error).splitlines()[0]
        raise PipelineError(f"{name} is not text in UTF-8 or UTF-16: {reason}") from None
    return root and _value(root, name, 0, itertools.count())


def as_text(value: Any) -> str:
    """JSON values on one line, as `parse` reads them back."""
    if isinstance(value, dict):
        pairs = (f"{as_text(key)}: {as_text(item)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(as_text, value))}]"
    is_word = isinstance(value, str) and re.fullmatch(r"[A-Za-z_$/][\w./$-]*", value, re.ASCII)
    if is_word and _plain(value) == value:
        return value
    # JSON would write a letter beyond the first 65536 as two halves, which YAML does not join.
    return json.dumps(value, ensure_ascii=not str(value).isprintable())


def _value(node: yaml.Node, name: str, depth: int, count: Iterator[int]) -> Any:
    def place(part: yaml.Node) -> str:
        return f"{name}, line {part.start_mark.line + 1}"

    if depth > _DEEPEST or next(count) > _MOST_VALUES:
        raise PipelineError(
            f"with its aliases, {name} has over {_MOST_VALUES} values or {_DEEPEST} levels"
        )
    if not re.fullmatch(f"{_TAG}[a-z]+", node.tag):
        raise PipelineError(f"{place(node)}: a pipeline has no tags such as {node.tag}")
    if isinstance(node, yaml.ScalarNode):
        return node.value if node.style else _plain(node.value)
    if isinstance(node, yaml.SequenceNode):
        items = Items()
        items += (_value(child, name, depth + 1, count) for child in node.value)
        items.places = list(map(place, node.value))
        return items
    entries, written = Entries(), set()
    for key, child in node.value:
        value = _value(child, name, depth + 1, count)
        if key.tag == f"{_TAG}merge" and isinstance(value, Entries):
            entries.places = value.places | entries.places
            entries.update(value | entries)
        elif not isinstance(key, yaml.ScalarNode):
            raise PipelineError(f"{place(key)}: a key is a single word")
        elif key.value in written:
            raise PipelineError(f"{place(key)}: {key.value} is given twice")
        else:
            written.add(key.value)
            entries[key.value], entries.places[key.value] = value, place(key)
    return entries


def _plain(text: str) -> Any:
    """YAML 1.1 would read 010 as 8, the range 10:20 as 620, and 1e-6 as text."""
    word = text.lower()
    if re.fullmatch(r"[-+]?\d{1,30}|0x[0-9a-f]{1,30}", word, re.ASCII):
        return int(word, 16 if "x" in word else 10)
    if _FLOAT.fullmatch(word):
        return float(re.sub(r"\.(?=[in])", "", word))
    return None if word in ("", "~", "null", "none") else _TRUTHS.get(word, text)
