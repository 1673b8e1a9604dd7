"""A pipeline in the making: steps that name their inputs, and their text as YAML."""

from __future__ import annotations

import re
import textwrap
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from daskproc.display import printable
from daskproc.pipelines import document


@dataclass(eq=False)
class Node:
    """One step. The scan as it is opened has no `source`. Arguments may be other nodes."""

    step: str
    source: Node | None
    arguments: dict[str, Any]
    comments: list[str] = field(default_factory=list)  # which stand above it
    label: str | None = None  # what its name begins with, if it needs one

    def references(self) -> list[Node]:
        values = [v for value in self.arguments.values() for v in _as_list(value)]
        return [value for value in values if isinstance(value, Node)]


class Draft:
    def __init__(self) -> None:
        self.opening = Node("open", None, {})
        self.nodes: list[Node] = []
        self.comments: list[str] = []  # that wait for the next step

    def add(self, step: str, source: Node, arguments: dict[str, Any]) -> Node:
        self.nodes.append(Node(step, source, arguments, self.comments))
        self.comments = []
        return self.nodes[-1]

    def save(self, source: Node, path: str, **options: Any) -> None:
        """Save under `path`, with a number after its stem if another output has that name."""
        taken = {str(node.arguments["path"]).lower() for node in self.nodes if node.step == "save"}
        stem, free = PurePosixPath(path).stem, path
        for number in range(2, len(taken) + 2):
            if free.lower() in taken:
                free = f"{stem}_{number}{path.removeprefix(stem)}"
        self.add("save", source, {"path": free, **options})

    def is_used(self, node: Node) -> bool:
        return any(node is later.source or node in later.references() for later in self.nodes)

    def lines(self) -> list[str]:
        """The keys `open` and `steps`."""
        names = self._names()
        lines = commented(self.opening.comments, "")
        if self.opening.arguments:
            lines.append(f"open: {document.as_text(_plain(self.opening.arguments, names))}")
        lines.append("steps:")
        current = self.opening
        for node in self.nodes:
            arguments = _plain(node.arguments, names)
            if node.source and node.source is not current:
                arguments["from"] = f"${names[node.source]}"
            if node in names:
                arguments["name"] = names[node]
            elif node.step != "save":
                current = node
            if list(arguments) in (["path"], ["operands"]):
                (arguments,) = arguments.values()
            lines += commented(node.comments, "  ")
            text = f": {document.as_text(arguments)}" if arguments != {} else ""
            lines.append(f"  - {document.as_text(node.step)}{text}")
        return lines + commented(self.comments, "  ")

    def _names(self) -> dict[Node, str]:
        """A result needs no name if it is only the data of the steps that directly follow it."""
        last_use: dict[Node | None, int] = defaultdict(int)
        for place, node in enumerate(self.nodes):
            last_use[node.source] = place
        referred_to = {given for node in self.nodes for given in node.references()}
        named, next_unnamed = [], len(self.nodes)
        for place, node in reversed(list(enumerate(self.nodes))):
            if node.label or node in referred_to or last_use[node] > next_unnamed:
                named.append(node)
            elif node.step != "save":
                next_unnamed = place
        names = {self.opening: "input"}
        for node in reversed(named):
            name = node.label or node.step
            names[node] = f"{name}_{len(names)}" if name in names.values() else name
        return names


def commented(paragraphs: list[str], indent: str) -> list[str]:
    """Whatever a list's own texts hold, they stay inside the comment."""
    start = f"{indent}# "
    return [
        line
        for paragraph in paragraphs
        for line in textwrap.wrap(
            printable(" ".join(paragraph.split())),
            100,
            initial_indent=start,
            subsequent_indent=f"{start}  ",
        )
    ]


def file_name(text: str) -> str:
    """A text of the list's as a name inside the scan's folder."""
    return re.sub(r"[^\w-]+", "_", text)[:100].strip("_") or "output"


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _plain(value: Any, names: dict[Node, str]) -> Any:
    """As JSON values, in which only a reference begins with a single `$`."""
    if isinstance(value, Node):
        return f"${names[value]}"
    if isinstance(value, dict):
        return {key: _plain(item, names) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, names) for item in value]
    return f"${value}" if isinstance(value, str) and value.startswith("$") else value
