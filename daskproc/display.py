"""Showing an object in a notebook or as text. Nothing here computes or reads data.

Styles are inline, and colours are the page's own or translucent, so that any theme stays legible.
"""

from __future__ import annotations

import math
import sys
from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape

from daskproc.errors import inert

_LONGEST_TEXT = 2000
_BLOCKS, _WIDEST_SPARKLINE, _MOST_BARS = " ▁▂▃▄▅▆▇█", 64, 320
_ACCENT = "#3b82c4"
_TABLE = "border-collapse:collapse;table-layout:auto;margin:0;color:inherit"
_ROW = "background:transparent"
_CELL = "padding:2px 8px;vertical-align:top;font-variant-numeric:tabular-nums"
_LABEL = "font-weight:normal;opacity:0.75;white-space:nowrap"


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


@dataclass(frozen=True)
class Summary:
    """A title and labelled facts, all plain text."""

    title: str
    rows: Mapping[str, object]

    def text(self) -> str:
        cells = [(printable(label), printable(value)) for label, value in self.rows.items()]
        width = max((len(label) for label, _ in cells), default=0)
        hanging = "\n" + " " * (width + 4)
        lines = [f"  {label:{width}}  " + value.replace("\n", hanging) for label, value in cells]
        return "\n".join([printable(self.title), *lines])

    def html(self, *extras: str) -> str:
        """A card, with `extras`, which are HTML already, beside the facts."""
        rows = "".join(
            f'<tr style="{_ROW}"><th style="{_CELL};{_LABEL};text-align:left">{_html(label)}</th>'
            f'<td style="{_CELL};text-align:left;white-space:pre-wrap">{_html(value)}</td></tr>'
            for label, value in self.rows.items()
        )
        # The classes keep MathJax from typesetting a name with dollar signs in it.
        return (
            '<div class="tex2jax_ignore mathjax_ignore" '
            f'style="border-left:3px solid {_ACCENT};padding-left:4px;margin:4px 0">'
            f'<div style="font-weight:bold;padding:2px 8px">{_html(self.title)}</div>'
            '<div style="display:flex;flex-wrap:wrap;gap:8px 24px;align-items:flex-start">'
            f'<table style="{_TABLE}">{rows}</table>{"".join(extras)}</div></div>'
        )


@dataclass(frozen=True)
class Sheet:
    """A table of plain text whose first row and column are labels."""

    cells: Sequence[Sequence[str]]
    shades: Mapping[tuple[int, int], str] | None = None  # CSS colours, by (row, column)

    def text(self) -> str:
        cells = [[printable(cell) for cell in row] for row in self.cells]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        return "\n".join(
            "  ".join(["", row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
            for row in cells
        )

    def html(self) -> str:
        def cell(row: int, column: int, text: str) -> str:
            style = f"{_CELL};text-align:{'right' if column else 'left'};white-space:nowrap"
            if not row or not column:
                return f'<th style="{style};{_LABEL}">{_html(text)}</th>'
            if self.shades and (row, column) in self.shades:
                style += f";background-color:{self.shades[row, column]}"
            return f'<td style="{style}">{_html(text)}</td>'

        rows = "".join(
            f'<tr style="{_ROW}">{"".join(cell(i, j, text) for j, text in enumerate(row))}</tr>'
            for i, row in enumerate(self.cells)
        )
        table = f'<table style="{_TABLE}">{rows}</table>'
        return f'<div style="overflow:auto;max-width:100%;max-height:32em">{table}</div>'


@dataclass(frozen=True)
class Bars:
    """A histogram, with the values at its two ends."""

    counts: Sequence[int]
    low: str
    high: str

    def text(self) -> str:
        heights = self._heights(_WIDEST_SPARKLINE)
        line = "".join(_BLOCKS[math.ceil(height * (len(_BLOCKS) - 1))] for height in heights)
        return f"  {self.low} |{line}| {self.high}"

    def html(self) -> str:
        heights = self._heights(_MOST_BARS)
        # A bar that holds anything is tall enough to be seen.
        outline = "".join(f"V{1 - (height and max(height, 0.01)):.3f}h1" for height in heights)
        drawing = (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {len(heights)} 1" '
            f'preserveAspectRatio="none"><path d="M0 1{outline}V1z" fill="{_ACCENT}"/></svg>'
        )
        # An untrusted notebook loses its inline SVG, but keeps an image.
        source = f"data:image/svg+xml;base64,{b64encode(drawing.encode()).decode()}"
        return (
            '<div style="width:320px;padding:2px 8px">'
            f'<img alt="Histogram" src="{source}" style="display:block;width:100%;height:150px">'
            f'<div style="display:flex;justify-content:space-between;{_LABEL}">'
            f"<span>{_html(self.low)}</span><span>{_html(self.high)}</span></div></div>"
        )

    def _heights(self, most: int) -> list[float]:
        step = math.ceil(len(self.counts) / most)
        sums = [sum(self.counts[at : at + step]) for at in range(0, len(self.counts), step)]
        tallest = max(*sums, 1)
        return [count / tallest for count in sums]


Panel = Sheet | Bars


class Displayed(ABC):
    """Gives a class a rich display and a plain one, from its `_summary`."""

    __slots__ = ()

    @abstractmethod
    def _summary(self) -> Summary: ...

    def _panels(self) -> Sequence[Panel]:
        """Tables and charts to show with the summary."""
        return ()

    def _repr_html_(self) -> str:
        return self._summary().html(*(panel.html() for panel in self._panels()))

    def __repr__(self) -> str:
        return "\n".join([self._summary().text(), *(panel.text() for panel in self._panels())])


def printable(value: object) -> str:
    """Text from a file, cut to a length worth reading, and unable to steer a terminal."""
    text = str(value)
    if len(text) > _LONGEST_TEXT:
        text = f"{text[:_LONGEST_TEXT]}... ({len(text):,} characters)"
    return inert(text).replace("\t", r"\t")


def _html(value: object) -> str:
    return escape(printable(value))
