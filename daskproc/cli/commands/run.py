"""`daskproc run`: a pipeline, for each of many scans."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from daskproc.cli import options, running

if TYPE_CHECKING:
    from daskproc.pipelines.batch import ScanResult


@click.command()
@click.argument("pipeline")
@click.argument(
    "inputs",
    metavar="INPUT...",
    nargs=-1,
    required=True,
    type=options.parse_place,
    callback=options.expand_globs,
)
@click.option("-o", "--out", metavar="DIR", required=True, help="Gets a folder for each input.")
@click.option(
    "--set",
    "changes",
    metavar="STEP.KEY=VALUE",
    multiple=True,
    help="A value in place of the file's, such as reconstruct.center=295. May be repeated.",
)
@click.option(
    "--resume",
    "--skip-existing",
    "resume",
    is_flag=True,
    help="Go on with a batch that was stopped, and keep the outputs that are up to date.",
)
@click.option("--overwrite", is_flag=True, help="Replace earlier outputs.")
@options.dry_run_option
@running.resource_options
def run(pipeline: str, inputs: list[str], out: str, changes: list[str], **flags: Any) -> None:
    """Take each INPUT through the steps of PIPELINE, a YAML file or a Savu process list."""
    from daskproc.pipelines import batch, document

    settings = {}
    for change in changes:
        target, equals, value = change.partition("=")
        if not equals:
            raise click.UsageError(f"--set takes STEP.KEY=VALUE, not {change!r}")
        settings[target.strip()] = document.parse(value, f"--set {target}")
    try:
        click.echo(batch.run(pipeline, inputs, out, settings=settings, report=_tell, **flags))
    except batch.BatchError as error:
        click.echo(error.batch)
        raise


def _tell(result: ScanResult) -> None:
    if result.plan:
        click.echo(f"{result.input} -> {result.folder}\n{result.plan}\n")
    else:
        options.say(f"{result.input}: {result.status} {result.remark}".rstrip())
