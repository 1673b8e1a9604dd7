"""`daskproc percentile`: exact percentiles of a whole file, or of each frame."""

from __future__ import annotations

import json
import math
from typing import Any

import click

from daskproc.cli import inputs, options, running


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
@options.backend_option
@options.json_option
@running.resource_options
def percentile(
    source: inputs.FileChoice,
    q: tuple[float, ...],
    per: str | None,
    method: str,
    backend: str,
    as_json: bool,
) -> None:
    """Print the exact percentiles of FILE."""
    from daskproc import engine
    from daskproc.functions import percentiles

    data, remark = source.open(backend)
    frames = None if per is None else data.frames(per)
    core, slices = (None, ()) if frames is None else (frames._axes.core, frames._axes.slices)
    method = method.lower().replace("-", "_")
    lazy = percentiles.percentile(data, q, core, method=method, backend=backend)
    options.say(remark)
    (found,) = engine.compute([lazy._masked.joined()], "percentile")
    # One row for each frame, in the order of their numbers.
    rows = found.transpose(*(1 + sorted(slices).index(a) for a in slices), 0).reshape(-1, len(q))
    if (rows != rows).any():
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
    """Convert a result for JSON. NaN and infinity become text, and a masked value becomes null."""
    if hasattr(value, "mask"):
        return None
    if value.dtype.kind != "f":
        return value.item()
    return float(value) if math.isfinite(value) else str(value)
