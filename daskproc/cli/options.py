"""Small things that the commands share."""

import glob
import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from daskproc.places import Url, is_url

Command = Callable[..., None]

backend_option = click.option(
    "--backend",
    default="auto",
    show_default=True,
    help="What selects percentiles: auto, numba or opencl.",
)
dry_run_option = click.option("--dry-run", is_flag=True, help="Print the plan, and write nothing.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def parse_percentiles(_context: Any, _option: Any, text: str | None) -> tuple[float, ...] | None:
    """Read a list as people type it: 1,99 or "1%, 99%" or 1:99."""
    if text is None:
        return None
    try:
        return tuple(map(float, re.split(r"\s*[,:;]\s*|\s+", text.replace("%", "").strip(" ,[]"))))
    except ValueError:
        raise click.BadParameter(
            f"{text!r} is not a list of percentiles or shares, such as 1,99"
        ) from None


def parse_number(text: str) -> float:
    """Parse a number. A whole number becomes an int, which stays exact beyond 2**53."""
    with suppress(ValueError):
        return int(text, 0)
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{text} is not a number") from None


def parse_place(text: str) -> str:
    """Return a path as it was typed, or a `Url`, which hides its credentials when it is printed."""
    return Url(text) if is_url(text) and not text.startswith("file:") else text


def expand_globs(_context: Any, _parameter: Any, places: str | tuple[str, ...]) -> Any:
    """For an argument that takes several inputs, do what the shells of Windows leave undone."""
    from daskproc.storage import windows  # not before a command runs: `--help` stays quick

    if not windows.RULES_APPLY or isinstance(places, str):
        return places
    expanded: list[str] = []
    for place in places:
        is_literal = is_url(place) or os.path.exists(place)
        matches = [] if is_literal else sorted(glob.glob(os.path.expanduser(place)))
        expanded += matches or [place]
    return tuple(expanded)


def show_plan(job: Any, as_json: bool, *remarks: str) -> None:
    """Print the plan of a job, for `--dry-run`."""
    say(" ".join(filter(None, remarks)))
    click.echo(json.dumps(job.plan.to_dict()) if as_json else str(job.plan))


def say(message: str) -> None:
    """Print a message on standard error, where it does not mix with the result."""
    click.echo(message, err=True)
