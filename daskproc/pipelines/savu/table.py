"""The table from Savu's plugins to steps, and what each of its entries is given."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from daskproc.errors import ArgumentTypeError
from daskproc.pipelines.savu.draft import Draft, Node
from daskproc.pipelines.savu.expressions import Sweep, is_number, literal
from daskproc.pipelines.savu.process_list import Listed
from daskproc.plugins import Registry

F = TypeVar("F", bound=Callable[..., Any])

_MODULES = ("loading", "filters", "rings", "resizing", "centering", "reconstruction", "savers")
TABLE: Registry[tuple[str, Callable[[Plugin], None]]] = Registry(
    *(f"daskproc.pipelines.savu.plugins.{module}" for module in _MODULES)
)
# Savu's patterns of two axes, with the axes that their frames have here.
PATTERNS = {
    "projection": ["y", "x"],
    "sinogram": ["angle", "x"],
    "volume_xz": ["voxel_z", "voxel_x"],
    "volume_yz": ["voxel_y", "voxel_z"],
    "volume_xy": ["voxel_y", "voxel_x"],
}


def savu_plugin(*names: str) -> Callable[[F], F]:
    """Register a function that translates some of Savu's plugins into steps.

    Another package does so in the module that it names under the entry point `daskproc.plugins`.

    Parameters
    ----------
    *names : str
        The plugins' names, as a process list has them.

    Returns
    -------
    callable
        A decorator. The function gets the plugin, and reads its parameters with `number`, `whole`,
        `flag`, `choice` or `value`, each given the name and Savu's default. It adds steps with
        `step`, says where they differ with `note`, and what they cannot do with `refuse`. A
        parameter that it neither reads nor passes to `ignore` is refused.

    Examples
    --------
    >>> @dp.savu_plugin("ClipHighValues")
    ... def clip_high_values(plugin):
    ...     plugin.step("clip", max=plugin.number("level", 1.0, sweep=True))
    """
    if not names or not all(isinstance(name, str) for name in names):
        raise ArgumentTypeError('savu_plugin takes names, as in @dp.savu_plugin("MyFilter")')

    def register(function: F) -> F:
        for name in names:
            TABLE.add((name, function), function, name)
        return function

    return register


@dataclass(frozen=True)
class Dataset:
    """One of Savu's named datasets, as far as the list tells."""

    node: Node
    is_scan: bool = False  # it still has its flats and darks
    is_volume: bool = False
    is_logarithm: bool = False
    center: Node | str | None = None  # which an earlier plugin has set
    center_names: Collection[str] = ()  # of the datasets in which Savu would have that centre
    for_normalize: Mapping[str, Any] = field(default_factory=dict)  # what the loader has set


class Plugin:
    """A plugin of a list: its parameters, and the steps that stand for it so far."""

    def __init__(self, listed: Listed, draft: Draft, dataset: Dataset) -> None:
        self.name, self.draft, self.dataset = listed.name, draft, dataset
        self.notes: list[str] = []
        self.refusals: list[str] = []
        self.has_output = True  # a saver has none, and a centring plugin only changes its input
        self.parameters = listed.parameters
        self._read = {"in_datasets", "out_datasets"}

    def value(self, name: str, default: Any = None) -> Any:
        """A parameter as it is, or a `Sweep`. `name` may list older names too, after a `|`."""
        names = name.split("|")
        self._read.update(names)
        given = (self.parameters[name] for name in names if name in self.parameters)
        return literal(next(given, default))

    def number(self, name: str, default: float | None, *, sweep: bool = False) -> Any:
        """A parameter that is a number, or None if its default is. With `sweep`, or a `Sweep`."""

        def is_sound(value: Any) -> bool:
            return is_number(value) or (value is None and default is None)

        return self._checked(name, default, sweep, is_sound, "a number")

    def whole(self, name: str, default: int, *, sweep: bool = False) -> Any:
        """A number without its fraction, as Savu takes it."""
        return converted(self.number(name, default, sweep=sweep), int)

    def flag(self, name: str, default: bool) -> bool:
        """A parameter that is true or false."""
        truths = True, False
        return bool(self._checked(name, default, False, truths.__contains__, "true or false"))

    def choice(
        self, name: str, default: Any, known: Collection[Any], *, sweep: bool = False
    ) -> Any:
        """One of the `known` values, in any letter case. A mapping gives what that stands for."""
        meanings = known if isinstance(known, Mapping) else {value: value for value in known}
        by_text = {str(value).lower(): meaning for value, meaning in meanings.items()}
        rule = " or ".join(map(str, known))
        found = self._checked(name, default, sweep, lambda v: str(v).lower() in by_text, rule)
        return converted(found, lambda value: by_text[str(value).lower()])

    def names(self, name: str) -> list[str]:
        """A parameter that lists datasets."""
        found = self.value(name) or []
        return list(map(str, found if isinstance(found, list) else [found]))

    def pattern(self, default: str) -> str:
        """The parameter `pattern`, if the dataset has such frames."""
        known = [name for name in PATTERNS if name.startswith("volume") == self.dataset.is_volume]
        return self.choice("pattern", default if default in known else known[0], known)

    def ignore(self, *names: str) -> None:
        """Accept parameters that have no bearing on the result, or that a note accounts for."""
        self._read.update(names)

    def note(self, difference: str) -> None:
        """Say where the steps differ from the plugin. It becomes a comment."""
        self.notes.append(difference)

    def refuse(self, name: str, reason: str = "has no equivalent") -> None:
        """Say that a parameter cannot be translated. All such are reported together."""
        names = name.split("|")
        name = next((given for given in names if given in self.parameters), names[0])
        self.refusals.append(f"{name} = {self.parameters.get(name)!r:.80} {reason}")

    def step(self, step: str, /, **arguments: Any) -> None:
        """Add a step, with these arguments. Those that are a `Sweep` are swept."""
        self.projections()
        self.scan_step(step, **arguments)

    def scan_step(self, step: str, /, **arguments: Any) -> None:
        """Add a step that also takes a scan with its flats and darks."""
        swept = {name: v.values for name, v in arguments.items() if isinstance(v, Sweep)}
        plain = {name: v for name, v in arguments.items() if name not in swept and v is not None}
        self.advance(
            self.draft.add(step, self.dataset.node, plain | ({"sweep": swept} if swept else {}))
        )

    def aside(self, label: str, step: str, /, **arguments: Any) -> Node:
        """Add a step whose result is only an argument of a later one."""
        before = self.projections()
        self.step(step, **arguments)
        node, self.dataset = self.dataset.node, before
        node.label = label
        return node

    def projections(self) -> Dataset:
        """The dataset as one array."""
        if self.dataset.is_scan:
            self.advance(self.draft.add("projections", self.dataset.node, {}), is_scan=False)
        return self.dataset

    def advance(self, node: Node | None = None, **facts: Any) -> None:
        """Go on with another node, or with other facts about the dataset."""
        self.dataset = replace(self.dataset, node=node or self.dataset.node, **facts)

    def refuse_unread(self) -> None:
        for name in self.parameters:
            if name not in self._read:
                self.refuse(name)

    def _checked(
        self, name: str, default: Any, may_sweep: bool, is_sound: Callable[[Any], bool], rule: str
    ) -> Any:
        """After a refusal it gives the default, so that any further ones are found too."""
        found = self.value(name, default)
        if not all(map(is_sound, found.values if isinstance(found, Sweep) else [found])):
            self.refuse(name, f"has no equivalent (it may be {rule})")
        elif isinstance(found, Sweep) and not may_sweep:
            self.refuse(name, "cannot be swept")
        else:
            return found
        return default


def converted(value: Any, function: Callable[[Any], Any]) -> Any:
    """`function` of a value, or of each in a `Sweep`."""
    return value.map(function) if isinstance(value, Sweep) else function(value)
