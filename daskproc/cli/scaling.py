"""The flags `--clip`, `--dtype` and `--fill`, which reach a command as one `Scaling` value."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from daskproc.cli.options import Command, parse_number, parse_percentiles

if TYPE_CHECKING:
    from daskproc.data import Data


@dataclass(frozen=True)
class Scaling:
    clip: tuple[float, float] | None = None
    dtype: str | None = None
    fill: float | None = None

    def apply(self, data: Data, backend: str = "auto") -> tuple[Data, str]:
        """Rescale and fill the data as the flags ask.

        Also return a remark to print, which may be empty.
        """
        data, remark = self._rescaled(data, backend)
        return data if self.fill is None else data.filled(self.fill), remark

    def _rescaled(self, data: Data, backend: str) -> tuple[Data, str]:
        if self.clip is None and self.dtype is None:
            return data, ""
        from daskproc.functions.scaling import rescale

        (low, high), dtype = self.clip or (0, 100), self.dtype or "uint8"
        span = "0 to 1 in float32" if dtype == "float32" else f"the range of {dtype}"
        remark = f"Scaling percentiles {low:g} to {high:g} of all the data to {span}."
        return rescale(data, (low, high), dtype, backend=backend), remark


def scaling_options(command: Command) -> Command:
    """Add the flags, and pass them on as `scaling`."""

    @click.option(
        "--clip",
        metavar="LOW,HIGH",
        callback=parse_percentiles,
        help="Rescale between these percentiles of all the data.  [with --dtype alone: 0,100]",
    )
    @click.option(
        "--dtype",
        type=click.Choice(["uint8", "uint16", "float32"], case_sensitive=False),
        help="Rescale to this type; float32 runs from 0 to 1.  [with --clip alone: uint8]",
    )
    @click.option(
        "--fill",
        metavar="VALUE",
        type=parse_number,
        help="Write this value, and no mask, where masked.",
    )
    @functools.wraps(command)
    def with_scaling(clip: Any, dtype: str | None, fill: float | None, **flags: Any) -> None:
        if clip is not None and len(clip) != 2:
            raise click.UsageError("--clip takes two percentiles; write them as 1,99")
        command(scaling=Scaling(clip, dtype, fill), **flags)

    return with_scaling
