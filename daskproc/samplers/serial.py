"""Samplers as JSON, with MindSpore's keys.

What MindSpore has no key for (`seed`, `labels`, `epoch`, the version) goes in keys that it ignores.
"""

from __future__ import annotations

import dataclasses
import json
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from daskproc.errors import ArgumentError, ArgumentTypeError
from daskproc.samplers import checks
from daskproc.samplers.balanced import PK, WeightedRandom
from daskproc.samplers.base import Sampler, Seeded, link
from daskproc.samplers.basic import Distributed, Random, Sequential, SkipFirstEpoch
from daskproc.samplers.listed import Custom, Subset, SubsetRandom
from daskproc.samplers.splits import Split

_VERSION_KEY, _VERSION = "daskproc_format", 1
# JSON parsers recurse, Python's too.
DEEPEST = 256

_KINDS: dict[str, type[Sampler]] = {
    f"{kind.__name__}Sampler": kind
    for kind in (
        *(Sequential, Random, Subset, SubsetRandom, WeightedRandom, PK),
        *(Distributed, SkipFirstEpoch, Split),
    )
}
_NO_SHUFFLE, _GLOBAL, _ADAPTIVE = 0, 2, 5


def to_json(sampler: Sampler) -> str:
    chain = sampler._chain()
    _check_depth(len(chain))
    below: dict[str, Any] = {}
    for member in reversed(chain):
        node = _node(member) | below
        below = {"child_sampler": [node]}
    return json.dumps({**node, _VERSION_KEY: _VERSION})


def from_json(
    text_or_dict: str | bytes | Mapping[str, Any], *, seed: int = 0, labels: Any = None
) -> Sampler:
    """The sampler that `to_json` wrote, or that MindSpore did, alone or within a pipeline.

    MindSpore leaves out most seeds, and the labels of a `PK`. The arguments stand in for those.
    """
    node: Any = _sampler_of(_parsed(text_or_dict))
    chain: list[tuple[type[Sampler], dict[str, Any]]] = []
    while True:
        _check_depth(len(chain) + 1)
        if not isinstance(node, Mapping):
            raise ArgumentError(f"a sampler is a JSON object, not {reprlib.repr(node)}")
        chain.append(_recipe(node, seed, labels))
        children = node.get("child_sampler", [])
        if not isinstance(children, list) or len(children) > 1:
            raise ArgumentError(
                f"child_sampler must be a list of one sampler, not {reprlib.repr(children)}"
            )
        if not children:
            return link(chain)
        node = children[0]


def _node(sampler: Sampler) -> dict[str, Any]:
    if isinstance(sampler, Custom):  # a function cannot be stored, here or by MindSpore
        return {"num_samples": sampler.num_samples or 0}
    node: dict[str, Any] = {"sampler_name": f"{type(sampler).__name__}Sampler"}
    for name, value in sampler._arguments().items():
        node[name] = value.tolist() if isinstance(value, np.ndarray) else value
    node["num_samples"] = sampler.num_samples or 0
    if isinstance(sampler, Random):
        node["shuffle_mode"] = _GLOBAL
    if isinstance(sampler, Distributed):
        node["shuffle_mode"] = _GLOBAL if node.pop("shuffle") else _NO_SHUFFLE
        node["offset"] = -1 if sampler.offset is None else sampler.offset
        node["even_dist"] = True
    return node


def _parsed(given: Any) -> Any:
    if isinstance(given, Mapping):
        return given
    if not isinstance(given, str | bytes):
        raise ArgumentTypeError(f"from_json takes JSON text or a dict, not {reprlib.repr(given)}")
    try:
        return json.loads(given, object_pairs_hook=_without_doubles)
    except RecursionError:
        raise ArgumentError(f"the JSON nests deeper than {DEEPEST} samplers") from None
    except ValueError as error:
        raise ArgumentError(f"the sampler is not valid JSON: {error}") from None


def _without_doubles(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    node: dict[str, Any] = {}
    for key, value in pairs:
        if key in node:
            raise ValueError(f"{reprlib.repr(key)} is given twice")
        node[key] = value
    return node


def _sampler_of(document: Any) -> Any:
    """The sampler of a pipeline as `mindspore.dataset.serialize` writes it, or else `document`."""
    if not isinstance(document, Mapping) or "op_type" not in document:
        return document
    found, waiting = [], [document]
    while waiting:
        operation = waiting.pop()
        if "sampler" in operation:
            found.append(operation["sampler"])
        if isinstance(children := operation.get("children"), list):
            waiting += [child for child in children if isinstance(child, Mapping)]
    if len(found) != 1:
        raise ArgumentError(f"the pipeline has {len(found)} samplers; give the JSON of one")
    return found[0]


def _recipe(node: Mapping[str, Any], seed: int, labels: Any) -> tuple[type[Sampler], Any]:
    """The class and the arguments of one sampler."""
    given = {key: _whole_if_so(value) for key, value in node.items() if key != "child_sampler"}
    if isinstance(given.get("indices"), list):
        given["indices"] = list(map(_whole_if_so, given["indices"]))
    version = given.pop(_VERSION_KEY, _VERSION)
    if version != _VERSION:
        raise ArgumentError(
            f"the sampler has format {reprlib.repr(version)}, and this daskproc reads format "
            f"{_VERSION}; upgrade daskproc"
        )
    name = given.pop("sampler_name", None)
    kind = _kind(name)
    if kind in (Random, Distributed):
        _translate_shuffle(kind, given)
    if kind is Distributed:
        _translate_padding(given)
    if issubclass(kind, Seeded):
        given.setdefault("seed", seed)
    if kind is PK and given.setdefault("labels", labels) is None:
        raise ArgumentError(
            'PKSampler needs the class of each row: add "labels", or pass from_json labels='
        )
    fields = [field for field in dataclasses.fields(kind) if field.name != "child"]
    known = [field.name for field in fields]
    for key in given:
        if key not in known:
            keys = ", ".join([*known, "child_sampler"])
            raise ArgumentError(f"{name} has no key {reprlib.repr(key)}; its keys are {keys}")
    for field in fields:
        if field.default is dataclasses.MISSING and field.name not in given:
            raise ArgumentError(f"{name} needs the key {field.name!r}")
    return kind, given


def _whole_if_so(value: Any) -> Any:
    """JSON has one kind of number, and some writers spell 500 as 500.0. A large one is rounded."""
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return int(value) if is_whole else value


def _kind(name: Any) -> type[Sampler]:
    if name is None:
        raise ArgumentError(
            "the sampler has no sampler_name. If it was user-defined, JSON does not hold its "
            "function; make it again with dp.samplers.Custom"
        )
    for known, kind in _KINDS.items():
        if str(name).strip().casefold() in (known.casefold(), kind.__name__.casefold()):
            return kind
    raise ArgumentError(f"sampler_name {reprlib.repr(name)} is none of {', '.join(_KINDS)}")


def _translate_shuffle(kind: type[Sampler], given: dict[str, Any]) -> None:
    if "shuffle_mode" not in given:
        return
    mode = checks.whole("shuffle_mode", given.pop("shuffle_mode"))
    shuffled = mode in (_GLOBAL, _ADAPTIVE)
    if not shuffled and (mode != _NO_SHUFFLE or kind is Random):
        raise ArgumentError(
            f"shuffle_mode {mode} is not offered, since daskproc shuffles all rows at any size; "
            f"use {_GLOBAL}"
        )
    if kind is Distributed and given.setdefault("shuffle", shuffled) != shuffled:
        raise ArgumentError(f"shuffle_mode {mode} contradicts shuffle; give only one of them")


def _translate_padding(given: dict[str, Any]) -> None:
    even = checks.flag("even_dist", given.pop("even_dist", True))
    offset = given.get("offset")
    if offset is None or (isinstance(offset, int) and offset < 0):
        given["offset"] = None if even else 0


def _check_depth(depth: int) -> None:
    if depth > DEEPEST:
        raise ArgumentError(f"JSON holds a chain of at most {DEEPEST} samplers")
