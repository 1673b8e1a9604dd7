"""The `daskproc` command. Commands import the library when they run, so `--help` stays quick."""

from __future__ import annotations

import atexit
import gc
import sys
from importlib import import_module
from pkgutil import iter_modules
from typing import NoReturn

import click

from daskproc import __version__
from daskproc.cli import commands, running, terminal
from daskproc.errors import DaskprocError

_COMMANDS = [
    getattr(import_module(f"{commands.__name__}.{module.name}"), module.name)
    for module in iter_modules(commands.__path__)
]
# Without `color`, Click would strip escape sequences from names. `terminal` shows them as text.
_SETTINGS = {"help_option_names": ["-h", "--help"], "color": True}


@click.group(commands=_COMMANDS, context_settings=_SETTINGS)
@click.version_option(__version__, prog_name="daskproc")
def daskproc() -> None:
    """Frames, exact percentiles and training records for arrays larger than memory."""


def main() -> None:
    """Run a command. A user's mistake gets one line and a non-zero exit, not a traceback."""
    terminal.take_over()
    # Without this, Python would search all of Dask's and Numba's objects for garbage as it exits.
    atexit.register(gc.freeze)
    try:
        # Click would expand every glob on Windows, also one that stands for a single stack.
        status = daskproc.main(
            prog_name="daskproc", standalone_mode=False, windows_expand_args=False
        )
        sys.exit(status)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except running.Terminated:
        running.stop_now("terminated", 143)
    except click.Abort:
        running.stop_now("interrupted", 130)
    except (DaskprocError, OSError) as error:
        _fail(str(error), 1)
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        _fail(f"{type(error).__name__}: {error} (PYTHONDEVMODE=1 shows where)", 1)


def _fail(message: str, status: int) -> NoReturn:
    if running.is_spare_rank():
        # If this rank failed too, the launcher would kill the one that is reporting the mistake.
        sys.exit(0)
    click.echo(f"error: {terminal.one_line(message)}", err=True)
    sys.exit(status)
