"""Places among a function's arguments, which may lie inside lists, tuples and dicts."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

# A position or a keyword, and then the index or key at each level below that.
Place = tuple[Any, ...]

_DEEPEST = 4
_PLAIN = {int, float, str, bool}


def leaves(value: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    """Each thing in `value` that is no list, tuple or dict, with its place."""
    if not _is_searched(value, len(place)):
        yield place, value
        return
    for key, item in value.items() if type(value) is dict else enumerate(value):
        yield from leaves(item, (*place, key))


def replaced_leaves(value: Any, function: Callable[[Any], Any]) -> Any:
    """`value` with `function` of each leaf. Whatever that does not change stays the same object."""
    for place, leaf in list(leaves(value)):
        if (changed := function(leaf)) is not leaf:
            value = put(value, place, changed)
    return value


def put(container: Any, place: Place, value: Any) -> Any:
    """A copy of `container` that has `value` at `place`."""
    if not place:
        return value
    key, copy = place[0], dict(container) if type(container) is dict else list(container)
    copy[key] = put(container[key], place[1:], value)
    return type(container)(copy)


def _is_searched(value: Any, depth: int) -> bool:
    if type(value) not in (list, tuple, dict) or depth > _DEEPEST:
        return False
    return not set(map(type, value.values() if type(value) is dict else value)) <= _PLAIN
