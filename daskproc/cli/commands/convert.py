"""`daskproc convert`: from any format that can be read to any that can be written."""

from __future__ import annotations

import json
import time

import click

from daskproc.cli import inputs, options, running
from daskproc.cli.scaling import Scaling, scaling_options
from daskproc.places import locate, size_of


@click.command()
@inputs.input_options
@click.argument("out", type=options.parse_place)
@click.option("--pattern", help="How OUT will be read.  [default: by its last two axes]")
@scaling_options
@click.option(
    "--levels", type=click.IntRange(1), help="The number of levels of an .ome.zarr pyramid."
)
@click.option(
    "--downsample",
    type=click.Choice(["mean", "nearest"]),
    help="What the smaller levels hold.  [default: nearest if the values may be labels]",
)
@click.option(
    "--like", type=options.parse_place, help="The file whose header a .uvh5 or FITS output keeps."
)
@click.option(
    "--resume", is_flag=True, help="Keep the work if stopped, and go on with what was kept."
)
@click.option("--overwrite", is_flag=True, help="Replace OUT if daskproc saved it.")
@options.backend_option
@options.dry_run_option
@options.json_option
@running.resource_options
def convert(
    source: inputs.FileChoice,
    out: str,
    pattern: str | None,
    scaling: Scaling,
    levels: int | None,
    downsample: str | None,
    like: str | None,
    resume: bool,
    overwrite: bool,
    backend: str,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Save FILE as OUT, with its axes, coordinates and patterns.

    OUT ends in .zarr, .ome.zarr, .nxs, .h5, .nc, .fits, .mrc or .uvh5, in .tif for one file of many
    pages, or in / for a folder with a TIFF file for each frame.
    """
    from dask.utils import format_bytes

    from daskproc.saving import save

    started = time.perf_counter()
    data, choice = source.open(backend)
    data, scale = scaling.apply(data, backend)
    job = save(
        data,
        out,
        pattern=pattern,
        levels=levels,
        downsample=downsample,
        like=like,
        resume=resume,
        overwrite=overwrite,
        compute=False,
    )
    if dry_run:
        options.show_plan(job, as_json, choice, scale)
        return
    options.say(f"{choice} {scale}".rstrip())
    path = job.compute()
    seconds = time.perf_counter() - started
    size = size_of(locate(path))
    if as_json:
        summary = {"path": str(path), "shape": data.shape, "dims": data.dims}
        click.echo(
            json.dumps({**summary, "dtype": data.dtype.name, "bytes": size, "seconds": seconds})
        )
    else:
        what = f"{data.shape} {data.dtype.name}"
        click.echo(f"Wrote {what} to {out}: {format_bytes(size)} in {seconds:.1f} s.")
