"""Samplers from JSON: ours of any format, and MindSpore's."""

from __future__ import annotations

import dataclasses
import os
import reprlib
import unicodedata
from collections.abc import Mapping
from typing import Any

from numpy.typing import ArrayLike

from daskproc.errors import ArgumentError
from daskproc.samplers import checks, documents
from daskproc.samplers.balanced import PK, WeightedRandom, class_numbers
from daskproc.samplers.base import Drawing, Sampler, Seeded, link
from daskproc.samplers.basic import (
    GLOBAL_SHUFFLE,
    NO_SHUFFLE,
    Distributed,
    Random,
    Sequential,
    SkipFirstEpoch,
)
from daskproc.samplers.listed import Subset, SubsetRandom
from daskproc.samplers.splits import Split

_KINDS: dict[str, type[Sampler]] = {
    f"{kind.__name__}Sampler": kind
    for kind in (
        *(Sequential, Random, Subset, SubsetRandom, WeightedRandom, PK),
        *(Distributed, SkipFirstEpoch, Split),
    )
}
_ADAPTIVE_SHUFFLE = 5


def from_json(
    text_or_dict: str | bytes | os.PathLike[str] | Mapping[str, Any],
    *,
    seed: int = 0,
    labels: ArrayLike | None = None,
) -> Sampler:
    """Make a sampler from the JSON that `Sampler.to_json` or MindSpore wrote.

    Parameters
    ----------
    text_or_dict : str, bytes, pathlib.Path or dict
        The JSON as text, as the `Path` of a file, or already parsed. Of a whole pipeline from
        `mindspore.dataset.serialize`, only the sampler is taken.
    seed : int, default 0
        The seed of each sampler for which the JSON has none. MindSpore leaves out most seeds.
    labels : array_like, optional
        The class of each row, for a `PK` whose JSON has none. MindSpore never stores them.

    Returns
    -------
    Sampler
        The sampler with its children. JSON that daskproc wrote gives the ids that it gave then.

    Examples
    --------
    >>> dp.samplers.from_json('{"sampler_name": "RandomSampler", "num_samples": 500, "seed": 3}')
    Random(num_samples=500, seed=3)
    """
    node: Any = _sampler_of(documents.parsed(text_or_dict))
    version = None  # MindSpore's JSON has no version
    chain: list[tuple[type[Sampler], dict[str, Any]]] = []
    while True:
        documents.check_depth(len(chain) + 1)
        if not isinstance(node, Mapping):
            raise ArgumentError(f"a sampler is a JSON object, not {reprlib.repr(node)}")
        version = _version(node) or version
        chain.append(_recipe(node, version, seed, labels))
        children = node.get("child_sampler", [])
        if not isinstance(children, list) or len(children) > 1:
            raise ArgumentError(
                f"child_sampler must be a list of one sampler, not {reprlib.repr(children)}"
            )
        if not children:
            return link(chain)
        node = children[0]


def _version(node: Mapping[str, Any]) -> int | None:
    if documents.VERSION_KEY not in node:
        return None
    version = checks.whole(documents.VERSION_KEY, _whole_if_so(node[documents.VERSION_KEY]), 1)
    if version > documents.VERSION:
        raise ArgumentError(
            f"the sampler has format {version}, and this daskproc reads up to format "
            f"{documents.VERSION}; upgrade daskproc"
        )
    return version


def _sampler_of(document: Any) -> Any:
    """Find the sampler in a pipeline from `mindspore.dataset.serialize`,
    or else return `document`."""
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


def _recipe(
    node: Mapping[str, Any], version: int | None, seed: int, labels: Any
) -> tuple[type[Sampler], Any]:
    """The class and the arguments of one sampler."""
    given = {key: _whole_if_so(value) for key, value in node.items() if key != "child_sampler"}
    if isinstance(given.get("indices"), list):
        given["indices"] = list(map(_whole_if_so, given["indices"]))
    given.pop(documents.VERSION_KEY, None)
    name = given.pop("sampler_name", None)
    kind = _kind(name)
    if kind in (Random, Distributed):
        _translate_shuffle(kind, given)
    if kind is Distributed:
        _translate_padding(given)
    if version in (None, 1) and issubclass(kind, Drawing):
        given.setdefault("capped", True)
    if version == 1:
        _translate_format_1(kind, given)
    if kind is Split:
        given.setdefault("balanced", version not in (1, 2))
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
    """Turn a float such as 500.0 into an int, as some JSON writers spell whole numbers that way.

    A float from 2**53 up stays as it is, since it may have been rounded.
    """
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
    shuffled = mode in (GLOBAL_SHUFFLE, _ADAPTIVE_SHUFFLE)
    if not shuffled and (mode != NO_SHUFFLE or kind is Random):
        raise ArgumentError(
            f"shuffle_mode {mode} is not offered, since daskproc shuffles all rows at any size; "
            f"use {GLOBAL_SHUFFLE}"
        )
    if kind is Distributed and given.setdefault("shuffle", shuffled) != shuffled:
        raise ArgumentError(f"shuffle_mode {mode} contradicts shuffle; give only one of them")


def _translate_padding(given: dict[str, Any]) -> None:
    even = checks.flag("even_dist", given.pop("even_dist", True))
    offset = given.get("offset")
    if offset is None or (isinstance(offset, int) and offset < 0):
        given["offset"] = None if even else 0


def _translate_format_1(kind: type[Sampler], given: dict[str, Any]) -> None:
    """Keep the rules of format 1, which allows too few weights and does not normalize accents."""
    if kind is WeightedRandom:
        given.setdefault("padded", True)
    labels = given.get("labels")
    is_text = isinstance(labels, list) and all(isinstance(label, str) for label in labels)
    if is_text and not all(unicodedata.is_normalized("NFC", label) for label in given["labels"]):
        given["labels"] = class_numbers(given["labels"])
