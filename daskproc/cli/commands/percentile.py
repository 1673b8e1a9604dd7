"""`daskproc percentile`: exact percentiles of a whole file, or of each frame."""

from __future__ import annotations

import json
import math
from typing import Any

import click

from daskproc.cli import inputs, masking, options, running


@click.command()
@inputs.input_options
@click.option(
    "-q",
    "q",
    metavar="LIST",
    default="0,25,50,75,100",
    show_default=True,
    callback=options.parse_percentiles,
    help="Percentiles, from 0 to 100.",
)
@click.option("--per", metavar="PATTERN", help="A result for each frame, such as each projection.")
@click.option("--method", default="linear", show_default=True, help="One of NumPy's 13 methods.")
@masking.mask_option
@options.backend_option
@options.json_option
@running.resource_options
def percentile(
    source: inputs.Input,
    q: tuple[float, ...],
    per: str | None,
    method: str,
    mask_values: tuple[str, ...],
    backend: str,
    as_json: bool,
) -> None:
    """Print the exact percentiles of FILE."""
    from daskproc import progress
    from daskproc.percentiles import api

    data, remark = source.open(backend)
    masked = [masking.mask_value(text, data) for text in mask_values]
    numbers = [value for value in masked if not math.isnan(value)]
    frames = None if per is None else data.frames(per)
    values: Any = data
    where = None
    if numbers:  # one Dask array serves as values and mask, so that the file is read once
        values = frames.array if frames else data.array
        where = values != numbers[0]
        for number in numbers[1:]:
            where &= values != number
    function = api.nanpercentile if len(numbers) < len(masked) else api.percentile
    core, slices = (None, ()) if frames is None else (frames._axes.core, frames._axes.slices)
    method = method.lower().replace("-", "_")
    lazy = function(values, q, core, method=method, where=where, backend=backend)
    options.say(remark)
    found = progress.compute(lazy, "percentile")
    # One row for each frame, in the order of their numbers.
    rows = found.transpose(*(1 + sorted(slices).index(a) for a in slices), 0).reshape(-1, len(q))
    if function is api.percentile and (rows != rows).any():
        options.say("Where the data holds NaN, so does the result; --mask-value nan leaves it out.")

    if as_json:
        plain = [[_plain(value) for value in row] for row in rows]
        result = {"q": q, "method": method, "per": per, "values": plain if per else plain[0]}
        click.echo(json.dumps(result))
    elif per:
        click.echo("\t".join(["frame", *(f"{share:.15g}%" for share in q)]))
        click.echo("\n".join("\t".join(map(str, [n, *row])) for n, row in enumerate(rows)))
    else:
        click.echo("\n".join(f"{a:.15g}%\t{b!s}" for a, b in zip(q, rows[0], strict=True)))


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so they go as text."""
    if value.dtype.kind != "f":
        return value.item()
    return float(value) if math.isfinite(value) else str(value)
