"""`daskproc translate`: a Savu process list as a pipeline."""

from __future__ import annotations

import click


@click.command()
@click.argument("process_list", metavar="LIST")
def translate(process_list: str) -> None:
    """Print the Savu process list LIST as a pipeline. Its comments say where the two differ."""
    from daskproc.pipelines.savu import translation

    click.echo(translation.translate(process_list).text, nl=False)
