"""All steps, by name."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from daskproc.errors import PluginError
from daskproc.plugins import Registry

if TYPE_CHECKING:
    from daskproc.steps.decorator import Step

STEPS: Registry[Step] = Registry("daskproc.data", "daskproc.functions.every", "daskproc.tomo")


def spelt(name: str) -> str:
    """A name as people may type it, in the one spelling under which names are compared."""
    word = re.sub(r"[-\s]+", "_", name.strip().lower())
    return word.replace("centre", "center").replace("normalise", "normalize")


def step_named(name: str) -> Step | None:
    """The step with this name, or with this module and name, as in `my_package.denoise`.

    A package cannot take the name of a built-in step, so installing one changes no pipeline.
    """
    for group in (_of_files_or_built_in, STEPS.from_packages):
        found = [s for s in group() if spelt(name) in (spelt(s.name), spelt(s.full_name))]
        if len(found) > 1:
            choices = " or ".join(step.full_name for step in found)
            raise PluginError(f"several steps have the name {name}; write {choices}")
        if found:
            return found[0]
    return None


def _of_files_or_built_in() -> list[Step]:
    return [*STEPS.from_files(), *STEPS.built_in()]
