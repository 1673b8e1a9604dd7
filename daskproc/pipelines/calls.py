"""One step of a pipeline, as it is written: its arguments, and calling it with them."""

from __future__ import annotations

import difflib
import inspect
import pkgutil
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from inspect import Parameter
from typing import Any, NoReturn

from daskproc import plugins
from daskproc.errors import ArgumentError
from daskproc.pipelines.document import PipelineError
from daskproc.steps import Step, literals
from daskproc.steps.registry import spelt

# Keys that any step takes beside its own arguments, unless it has an argument of that name.
COMMON_KEYS = ("name", "from", "pick", "sweep")


@dataclass(eq=False)
class Call:
    step: Step
    place: str  # in the file, as a message names it
    # Opening the input and writing an output hand no result on, and so lack the common keys.
    is_step: bool = True
    arguments: dict[str, Any] = field(default_factory=dict)  # by the function's own names
    common: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str | None:
        """The name under which later steps find the result. The input is then handed on."""
        return str(self.common["name"]).removeprefix("$") if "name" in self.common else None

    @property
    def source(self) -> str | None:
        """The name of the result that it works on, if not on the one that it is handed."""
        return str(self.common["from"]).removeprefix("$") if "from" in self.common else None

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """By the spelling under which keys are compared. A `with_` is written `with`."""
        further = (
            Parameter(name, Parameter.KEYWORD_ONLY, default=None) for name in self.step.keywords
        )
        return {
            spelt(parameter.name.rstrip("_")): parameter
            for parameter in (*self.step.parameters.values(), *further)
            if parameter.kind is not parameter.VAR_KEYWORD
        }

    def give(self, key: str, value: Any, place: str) -> None:
        word = spelt(key)
        word = "axis" if word == "dim" and word not in self.parameters else word
        takes_any = len(self.parameters) < len(self.step.parameters) and not self.step.keywords
        if word in self.parameters:
            _check_kind(self.parameters[word], value, place)
            self.arguments[self.parameters[word].name] = value
        elif word == "sweep" and self.is_step and isinstance(value, Mapping):
            self.common[word] = {self._parameter(name, place): v for name, v in value.items()}
        elif word == "from" or (word in ("name", "pick") and self.is_step):
            self.common[word] = value
        elif takes_any:
            self.arguments[key] = value  # such as the name of an axis
        else:
            self._parameter(key, place)

    def give_first(self, value: Any) -> None:
        """A single value is the first argument."""
        self.give(next(iter(self.parameters), "value"), value, self.place)

    def check_complete(self) -> None:
        given = self.arguments.keys() | self.common.get("sweep", {}).keys()
        for key, parameter in self.parameters.items():
            is_needed = parameter.default is parameter.empty
            is_needed = is_needed and parameter.kind is not parameter.VAR_POSITIONAL
            if is_needed and parameter.name not in given:
                raise PipelineError(f"{self.place}: {self.step.name} needs the argument {key}")
        for name in self.step.functions:
            try:
                _as_function(self.arguments.get(name))
            except ArgumentError as error:
                raise PipelineError(f"{self.place}: {error}") from None

    def references(self) -> list[str]:
        """The names that its arguments refer to, as `$name`."""
        found: list[str] = []

        def note(name: str) -> str:
            found.append(name)
            return name

        try:
            literals.read([self.arguments, self.common.get("sweep")], note)
        except ArgumentError as error:
            raise PipelineError(f"{self.place}: {error}") from None
        return found

    def bound(self, data: Any, referred_to: Callable[[str], Any]) -> inspect.BoundArguments:
        """The function's arguments, with their values in the place of references."""
        given = literals.read(self.arguments, referred_to) | {self.step.array: data}
        given |= {name: _as_function(given[name]) for name in self.step.functions if name in given}
        arguments: Any = {}
        for name, parameter in self.step.signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                arguments[name] = given
            elif parameter.kind is parameter.VAR_POSITIONAL and name in given:
                listed = given.pop(name)
                arguments[name] = tuple(listed) if isinstance(listed, list | tuple) else (listed,)
            elif name in given:
                arguments[name] = given.pop(name)
        return inspect.BoundArguments(self.step.signature, arguments)

    def run(self, data: Any, referred_to: Callable[[str], Any]) -> Any:
        call = self.bound(data, referred_to)
        if not self.is_step:
            return self.step.function(*call.args, **call.kwargs)
        result = self.step.lazily(call, literals.read(self.common.get("sweep"), referred_to))
        results, pick = result if isinstance(result, tuple) else (result,), self.common.get("pick")
        if pick not in range(len(results)) and (pick is not None or results[1:]):
            raise ArgumentError(
                f"{self.step.name} gives {len(results)} result(s), but a step hands on one; choose "
                f"it with pick, from 0 to {len(results) - 1}"
            )
        return results[pick or 0]

    def _parameter(self, key: str, place: str) -> str:
        if spelt(key) not in self.parameters:
            refuse(self.parameters, key, f"{place}: {self.step.name} has no argument")
        return self.parameters[spelt(key)].name


def refuse(known: Iterable[str], given: str, complaint: str, remark: str = "") -> NoReturn:
    near = difflib.get_close_matches(spelt(given), known := sorted(known), 1, 0.5)
    hint = f"did you mean {near[0]}?" if near else f"there are: {', '.join(known) or 'none'}"
    raise PipelineError(f"{complaint} {given!r:.100}; {hint}{remark}")


def _check_kind(parameter: Parameter, value: Any, place: str) -> None:
    """A typing mistake makes a text of what was meant as a number or as true."""
    if isinstance(value, str) and value.startswith("$"):
        return
    if isinstance(parameter.default, bool) and value not in (True, False):
        raise PipelineError(f"{place}: {parameter.name} is true or false, not {value!r:.60}")
    annotation = getattr(parameter.annotation, "__name__", str(parameter.annotation))
    if isinstance(value, str) and re.fullmatch(r"(int|float)( \| (int|float|None))*", annotation):
        raise PipelineError(f"{place}: {parameter.name} is a number such as 1.5, not {value!r:.60}")


def _as_function(name: Any) -> Any:
    """The function with this name, in one of the pipeline's plugin files or in a module."""
    if name is None:
        return None
    stem, _, member = str(name).replace(":", ".").rpartition(".")
    try:
        variables = plugins.variables_of_file(stem)
        found = pkgutil.resolve_name(name) if variables is None else variables[member]
    except (ImportError, AttributeError, KeyError, ValueError, TypeError) as error:
        raise ArgumentError(f"cannot import the function {name}: {error}") from None
    if not callable(found):
        raise ArgumentError(f"{name} is not a function")
    return found
