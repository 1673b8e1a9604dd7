"""Small things that the commands share."""

from collections.abc import Callable

import click

Command = Callable[..., None]

backend_option = click.option(
    "--backend",
    default="auto",
    show_default=True,
    help="What selects percentiles: auto, numba or opencl.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def say(message: str) -> None:
    """Tell the user something that is not the result."""
    click.echo(message, err=True)
