"""`daskproc steps`: what a pipeline can name."""

from __future__ import annotations

import inspect
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

import click

from daskproc.cli import options

if TYPE_CHECKING:
    from daskproc.steps import Step


@click.command()
@click.argument("name", required=False)
@click.option(
    "--plugin",
    "files",
    metavar="FILE",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A Python file whose steps are listed too. May be repeated.",
)
def steps(name: str | None, files: list[Path]) -> None:
    """List the steps of pipelines with their arguments, or describe the step NAME."""
    from daskproc import plugins

    with plugins.loaded_from([file.absolute() for file in files]):
        click.echo(_all_steps() if name is None else _one_step(name))
    for plugin, error in plugins.broken_plugins().items():
        options.say(f"warning: the plugin {plugin} did not load: {error}")


def _all_steps() -> str:
    from daskproc.data.ufuncs import NAMES
    from daskproc.pipelines.outputs import OUTPUTS
    from daskproc.plugins import is_built_in
    from daskproc.steps import STEPS

    lines = []
    for step in sorted([*STEPS.everything(), *OUTPUTS.values()], key=lambda step: step.name):
        module = step.function.__module__
        if not (is_built_in(module) and step.name in NAMES):
            origin = "" if is_built_in(module) else f"  [{module}]"
            summary = (inspect.getdoc(step.function) or "").partition("\n")[0]
            lines += [_usage(step) + origin, *([f"    {summary}"] if summary else [])]
    ufuncs = f"NumPy's ufuncs, each with (operands, dtype): {', '.join(sorted(NAMES))}"
    return "\n".join([*lines, "", textwrap.fill(ufuncs, 100)])


def _one_step(name: str) -> str:
    from daskproc.pipelines.checking import known_step

    step = known_step(name)
    return f"{_usage(step)}\n\n{inspect.getdoc(step.function) or ''}".rstrip()


def _usage(step: Step) -> str:
    from daskproc.pipelines.document import as_text
    from daskproc.steps.literals import Writer

    arguments = []
    for name, parameter in step.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            arguments.append("...")
        elif name in step.defaults and name not in ("out", "overwrite_input"):
            arguments.append(f"{name.rstrip('_')}={as_text(Writer().write(parameter.default))}")
        elif name not in step.defaults:
            arguments.append(name.rstrip("_"))
    return f"{step.name}({', '.join(arguments)})"
