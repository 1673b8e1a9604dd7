"""Showing an object in a notebook. Nothing here computes or reads data."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from html import escape


@dataclass(frozen=True)
class Summary:
    """A title and labelled facts, all plain text."""

    title: str
    rows: Mapping[str, object]


class Displayed(ABC):
    """Gives a class a rich display, from its `_summary`."""

    @abstractmethod
    def _summary(self) -> Summary: ...

    def _repr_html_(self) -> str:
        summary = self._summary()
        rows = "".join(
            f"<tr><th>{escape(label)}</th><td>{escape(str(value))}</td></tr>"
            for label, value in summary.rows.items()
        )
        return f"<table><caption>{escape(summary.title)}</caption>{rows}</table>"
