"""The flags that say where a command runs, and with how much memory."""

from __future__ import annotations

import functools
from typing import Any

import click

from daskproc.cli.options import Command


def resource_options(command: Command) -> Command:
    """Add the flags that say where a command runs, and run it there."""

    @click.option("--memory", metavar="SIZE", help="Memory for each process, such as 2GiB.")
    @functools.wraps(command)
    def with_resources(memory: str | None, **flags: Any) -> None:
        import dask.config

        with dask.config.set({"daskproc.memory": memory} if memory else {}):
            command(**flags)

    return with_resources
