"""The `daskproc.opencl` settings, as a value that tasks can carry."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from daskproc.errors import ArgumentError

# Each of these is checked and tuned separately: selection in each size class, and the three
# counting passes.
OPERATIONS = ("short", "rows", "frames", "many", "nan", "digits", "sieve")
_LEAST_BUFFER = 1 << 20


@dataclass(frozen=True)
class Options:
    device: str | None = None  # a number from `daskproc devices`, a type, or part of a name
    kernels: str | None = None  # "cpu" or "gpu"; by default, the device's own kind
    tuning: tuple[tuple[str, int], ...] = ()  # the work-group size of each operation named
    max_buffer: int | None = None
    cache: str | None = None

    @classmethod
    def from_config(cls) -> Options:
        import dask.config

        section = dask.config.get("daskproc.opencl", None) or {}
        known = [field.name for field in fields(cls)]
        if not isinstance(section, Mapping):
            raise ArgumentError(f"daskproc.opencl is {section!r}; set one of {', '.join(known)}")
        given = {str(name).replace("-", "_"): value for name, value in section.items()}
        for name in given.keys() - known:
            raise ArgumentError(f"daskproc.opencl.{name} is unknown; use {', '.join(known)}")
        return cls(**{name: _PARSERS[name](given[name]) for name in given if _is_set(given[name])})


def _is_set(value: Any) -> bool:
    return value is not None and str(value).strip().lower() not in ("", "auto")


def _kernels(value: Any) -> str:
    if (kind := str(value).strip().lower()) not in ("cpu", "gpu"):
        raise ArgumentError(f"daskproc.opencl.kernels is {value!r}; use 'cpu' or 'gpu'")
    return kind


def _tuning(value: Any) -> tuple[tuple[str, int], ...]:
    given = value if isinstance(value, Mapping) else dict.fromkeys(OPERATIONS, value)
    sizes = {str(operation).lower(): str(size).strip() for operation, size in given.items()}
    if not all(
        name in OPERATIONS and size.isdecimal() and int(size) for name, size in sizes.items()
    ):
        raise ArgumentError(
            f"daskproc.opencl.tuning is {value!r}; give a work-group size, or one for each of "
            f"{', '.join(OPERATIONS)}"
        )
    return tuple(sorted((name, int(size)) for name, size in sizes.items()))


def _max_buffer(value: Any) -> int:
    import dask.utils

    try:
        size: int = dask.utils.parse_bytes(str(value))
    except (ValueError, OverflowError):
        size = 0
    if size < _LEAST_BUFFER:
        raise ArgumentError(f"daskproc.opencl.max_buffer is {value!r}; give '1MiB' or more")
    return size


_PARSERS: dict[str, Any] = {
    "device": lambda value: str(value).strip().lower(),
    "kernels": _kernels,
    "tuning": _tuning,
    "max_buffer": _max_buffer,
    "cache": lambda value: str(Path(str(value)).expanduser().absolute()),
}
