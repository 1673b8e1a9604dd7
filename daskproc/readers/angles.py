"""Angles from a text file: a list, a log, or one column of a table."""

from __future__ import annotations

import csv
import itertools
import re
import unicodedata
from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskproc.errors import MissingFileError, ReadError
from daskproc.places import is_file
from daskproc.readers.files import Stamp, reading
from daskproc.readers.handles import start_of

MAX_BYTES = 64 << 20
_NUMBER = re.compile(
    r"([+-]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?\d+)?)\s*(?:°|deg(?:rees?)?)?\s*(?:#.*)?",
    re.IGNORECASE,
)
# The words that may head the angles. The first kind counts before the second.
_ANGLE_HEADINGS = (
    re.compile(r"^\W*(angle|theta)s?[\W_]*(deg(rees?)?|rad(ians?)?)?\W*$", re.IGNORECASE),
    re.compile(r"angle|theta|omega|(?<![a-z])(rot|(phi|deg(rees?)?|rad(ians?)?)(?![a-z]))", re.I),
)
_COUNTER_HEADING = re.compile(r"frame|index|image|n[or]?\.?|number", re.IGNORECASE)
_LOGGED = re.compile(
    r"(?:angle|theta|rotation|omega)\s*([(\[]\w+[)\]])?\s*[:=]\s*([^\s;°dr]*)\s*(°|deg|rad\w*)?",
    re.IGNORECASE,
)
_UNIT_CELL = re.compile(r"[(\[].*[)\]]|deg(rees?)?|rad(ians?)?|°|:?[-=]*:?", re.IGNORECASE)
_SPOILT_NUMBER = re.compile(r"[+-]?(nan|inf(inity)?)|n/?a|\W*\d\S*", re.IGNORECASE)
_UNITS = {"degrees": r"deg|°", "radians": r"(?<![a-z])rad(ians?)?(?![a-z])"}

Found = tuple[NDArray[np.float64], str | None]


class _Row(NamedTuple):
    line: int
    text: str
    cells: list[str]
    values: list[float | None]  # None for a cell that is no number
    is_comment: bool

    @property
    def has_numbers(self) -> bool:
        return not self.is_comment and any(value is not None for value in self.values)


def read_angles(path: str) -> Found:
    """The angles in a file, and their units if a heading gives them."""
    lines = _lines(path)
    if logged := _from_log(path, lines):
        return logged
    delimiter = _delimiter(path, lines)
    with reading(path):
        rows = [row for item in lines.items() if (row := _split(*item, delimiter)).cells]
    return _from_headed_column(path, rows, delimiter) or _from_list(path, rows)


def _lines(path: str) -> dict[int, str]:
    """Those that are not blank, by their numbers."""
    if not is_file(path):
        raise MissingFileError(
            f"the angles file {path} does not exist, or is a directory; check the path"
        )
    if (size := Stamp.of(path).size) > MAX_BYTES:
        raise ReadError(f"{path} is over {MAX_BYTES >> 20} MiB, too large for a list of angles")
    text = start_of(path, size).decode("utf-8-sig", errors="replace")
    text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    numbered = enumerate(text.splitlines(), 1)
    return {number: line.strip(" ") for number, line in numbered if line.strip()}


def _number(cell: str) -> float | None:
    match = _NUMBER.fullmatch(cell)
    value = float(match[1].replace(",", ".")) if match else np.nan
    return value if np.isfinite(value) else None


def _units(heading: str) -> str | None:
    return next((name for name, mark in _UNITS.items() if re.search(mark, heading, re.I)), None)


def _not_an_angle(path: str, line: int, text: str) -> ReadError:
    return ReadError(f"line {line} of {path}, {text[:60]!r}, is not an angle, or lacks a value")


def _from_log(path: str, lines: dict[int, str]) -> Found | None:
    """The angles of a log in which several lines say "angle: 30.5"."""
    bare = {n: re.sub("[\"']", "", line.split("#")[0]) for n, line in lines.items()}
    found = {n: said for n, line in bare.items() if (said := _LOGGED.findall(line))}
    if len(found) < 2 or 2 * len(found) < sum(bool(_NUMBER.match(line)) for line in bare.values()):
        return None
    values = [
        _number(said[0][1].rstrip(",}")) if len(said) == 1 else None for said in found.values()
    ]
    if None in values:
        number = list(found)[values.index(None)]
        raise ReadError(f"line {number} of {path}, {lines[number][:60]!r}, has no single angle")
    before, _, after = next(iter(found.values()))[0]
    return np.array(values), _units(f"{before} {after}")


def _delimiter(path: str, lines: dict[int, str]) -> str:
    """The one that most of the last lines have. Those are below any titles."""
    bare = {n: re.sub(r'"[^"]*"', "0", line).split("#")[0].strip() for n, line in lines.items()}
    body = {n: line for n, line in bare.items() if re.search(r"\d", line)}
    last = list(body.values())[len(body) // 2 :]
    is_ragged = any(re.fullmatch(r"[\d\s.e+-]*", line) and " " in line for line in last)
    for delimiter in ";|" if is_ragged else ";\t|":  # there, a tab is only more space
        if 2 * sum(delimiter in line for line in last) > len(last):
            return delimiter
    with_commas = [word for line in last for word in line.split() if "," in word]
    if not all(re.fullmatch(r"[+-]?\d+,\d+(e[+-]?\d+)?°?", word, re.I) for word in with_commas):
        return ","
    # Each comma stands between two whole numbers, and so may be a decimal mark.
    pairs = {n: line.split(",") for n, line in body.items() if re.fullmatch(r"-?\d+,\d+", line)}
    if not all(re.fullmatch(r"-?\d+,\d+", line) for line in last) or not pairs:
        return " "
    above = [line for n, line in lines.items() if n < min(pairs)]
    headings = above[-1].split(",") if above else []
    if len(headings) == 2 and not _UNIT_CELL.fullmatch(headings[1].strip()):
        return ","
    first, second = np.array(list(pairs.values()), float).T
    # Decimal places are constant or go up and down, while a second column would be steady.
    if np.ptp(second) and (_is_counter(first) or _is_steady(second)):
        raise ReadError(
            f"line {max(pairs)} of {path}, {lines[max(pairs)]!r}, may be one number or two; "
            "write decimals with a point, or add a heading such as 'frame,angle'"
        )
    return " "


def _split(line: int, text: str, delimiter: str) -> _Row:
    """Without the brackets of a list, or empty last cells."""
    bare = re.sub(r"^[#\[]+ *|(?<=[\d.\s])\]+,?$", "", text)
    if delimiter == " ":  # a unit stays with the number or the heading before it
        bare = re.sub(r"(?<=[\d.])\s+(?=°|deg)|(?<=[A-Za-z])\s+(?=[(\[])", "", bare).expandtabs()
    cells = next(csv.reader([bare], delimiter=delimiter, skipinitialspace=True))
    cells = [cell.strip(" '\t") for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return _Row(line, text, cells, list(map(_number, cells)), text.startswith("#"))


def _column_of_angles(heading: _Row) -> int | None:
    for words in _ANGLE_HEADINGS:
        if columns := [n for n, cell in enumerate(heading.cells) if words.search(cell)]:
            return columns[0] if len(columns) == 1 else None
    return None


def _from_headed_column(path: str, rows: list[_Row], delimiter: str) -> Found | None:
    """The column that the table's heading calls the angles, whatever the other columns hold."""
    heading, column, units, start = None, 0, "", 0
    for at, row in enumerate(rows):
        if row.has_numbers:
            if heading and _fits(row, heading, delimiter) and _NUMBER.match(_cell(row, column)):
                break
        elif heading and at == start and _UNIT_CELL.fullmatch(_cell(row, column)):
            units, start = units or _cell(row, column), at + 1
        elif row.cells[1:] and (named := _column_of_angles(row)) is not None:
            heading, column, units, start = row, named, "", at + 1
    table = [row for row in rows[start:] if not row.is_comment]
    if not (heading and table):
        return None
    values = [_number(_cell(row, column)) for row in table]
    if delimiter == " " and not any(_fits(row, heading, " ") for row in table[-2:]):
        return None  # it was a title
    for row, value in zip(table, values, strict=True):
        if value is None or not _fits(row, heading, delimiter):
            raise _not_an_angle(path, row.line, row.text)
    return np.array(values), _units(f"{heading.cells[column]} {units}")


def _cell(row: _Row, column: int) -> str:
    return row.cells[column] if column < len(row.cells) else ""


def _before_comment(row: _Row) -> list[float | None]:
    """The values up to a cell that is a comment, or that ends in one."""
    for at, cell in enumerate(row.cells):
        if "#" in cell:
            return row.values[: at + (not cell.startswith("#"))]
    return row.values


def _fits(row: _Row, heading: _Row, delimiter: str) -> bool:
    """Whether its cells lie under their headings. Between spaces, an empty cell cannot be seen."""
    width = len(_before_comment(row))
    return width == len(heading.cells) or (delimiter != " " and width < len(heading.cells))


def _from_list(path: str, rows: list[_Row]) -> Found:
    """The only numbers there are, or those beside a frame counter."""
    table = _below_titles(path, [row for row in rows if not row.is_comment])
    above = " ".join(row.text for row in [r for r in rows if r.line < table[0].line][-1:])
    values = [_before_comment(row) for row in table]
    flat = np.array([value for row in values for value in row if value is not None])
    if len(flat) == len(table) and _COUNTER_HEADING.fullmatch(above.strip("#,; ")):
        raise ReadError(f"{path} has numbers under {above!r}, but no angles beside them")
    if len(table) == 1 or len(flat) == len(table):
        return flat, _units(above)
    widths = list(map(len, values))
    if len(set(widths)) == 1 and len(flat) == 2 * len(table) and _is_counter(flat[::2]):
        return flat[1::2], _units(above)
    if _is_steady(flat):  # one list, wrapped over several lines
        return flat, _units(above)
    if min(widths) < max(widths):
        short = table[widths.index(min(widths))]
        raise _not_an_angle(path, short.line, short.text)
    raise ReadError(
        f"{path} has several columns, and it is unclear which holds the angles; "
        "keep just that one, or put 'angle' above it and above no other"
    )


def _below_titles(path: str, rows: list[_Row]) -> list[_Row]:
    """The rows from the first that has its numbers where most rows have them."""
    usual = Counter(_kind(row) for row in reversed(rows) if row.has_numbers).most_common(1)
    if not usual:
        raise ReadError(f"{path} holds no angles; give UTF-8 text with a number for each frame")
    titles = list(itertools.takewhile(lambda row: _kind(row) != usual[0][0], rows))
    table = rows[len(titles) :]
    # A first row with a mistake in it is no title.
    spoilt = [
        row
        for row in titles[-1:]
        if len(row.cells) == len(table[0].cells)
        and (row.has_numbers or _SPOILT_NUMBER.fullmatch(row.text))
    ]
    for row in (*spoilt, *table):
        if _kind(row) != usual[0][0]:
            raise _not_an_angle(path, row.line, row.text)
    return table


def _kind(row: _Row) -> tuple[int, ...] | None:
    """The columns that hold numbers, or None if all do."""
    values = _before_comment(row)
    columns = tuple(n for n, value in enumerate(values) if value is not None)
    return None if values and len(columns) == len(values) else columns


def _is_counter(values: NDArray[np.float64]) -> bool:
    return values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def _is_steady(values: NDArray[np.float64]) -> bool:
    return bool((np.diff(values) >= 0).all() or (np.diff(values) <= 0).all())
