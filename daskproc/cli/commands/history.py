"""`daskproc history`: how an output was made."""

from __future__ import annotations

import json
import os
from typing import Any

import click

from daskproc.cli import options
from daskproc.errors import ReadError


@click.command()
@click.argument("file", type=options.parse_place)
@click.option("--pipeline", is_flag=True, help="Print a pipeline that makes FILE again.")
@options.json_option
def history(file: str, pipeline: bool, as_json: bool) -> None:
    """Show the inputs and steps that made FILE, a saved array or a dataset of records."""
    from daskproc.pipelines.replay import as_pipeline
    from daskproc.steps.history import as_text

    if pipeline and as_json:
        raise click.UsageError("choose one of --pipeline and --json")
    if not (steps := _stored(file)):
        raise ReadError(f"{file} has no history: it was not written by daskproc 0.2 or later")
    if pipeline:
        name = os.path.basename(file.rstrip("/" + os.sep))
        is_tiffs = os.path.isdir(file) and not name.lower().endswith(".zarr")
        click.echo(as_pipeline(steps, f"{name}/" if is_tiffs else name), nl=False)
    else:
        click.echo(json.dumps(steps) if as_json else as_text(steps))


def _stored(file: str) -> list[dict[str, Any]]:
    from daskproc import readers
    from daskproc.records.opening import read_records

    try:
        return readers.open(file).history[:-1]
    except ReadError as error:
        try:
            return read_records(file).history
        except ReadError:
            raise error from None
