"""`daskproc export`: the main job."""

from __future__ import annotations

import json
import time
from typing import TYPE_CHECKING

import click

from daskproc.cli import inputs, options, running

if TYPE_CHECKING:
    from daskproc.records import Records
    from daskproc.samplers import Sampler


@click.command()
@inputs.input_options
@click.argument("out")
@click.option("--pattern", default="projection", show_default=True, help="What makes a frame.")
@click.option(
    "--sample",
    type=click.Choice(["sequential", "random"], case_sensitive=False),
    default="sequential",
    show_default=True,
    help="The order of the records.",
)
@click.option("--num-samples", type=click.IntRange(1), help="Take at most this many frames.")
@click.option("--seed", type=click.IntRange(0), help="The seed of a random order.  [default: 0]")
@click.option("--shards", type=int, help="How many files to write.  [default: one for each GiB]")
@options.backend_option
@options.json_option
@running.resource_options
def export(
    source: inputs.Input,
    out: str,
    pattern: str,
    sample: str,
    num_samples: int | None,
    seed: int | None,
    shards: int | None,
    backend: str,
    as_json: bool,
) -> None:
    """Sample the frames of FILE into MindRecord shards at OUT.

    Each record has the image, its frame number, its quartiles and its coordinates.
    """
    from daskproc import samplers

    if sample == "random":
        sampler: Sampler = samplers.Random(num_samples=num_samples, seed=seed or 0)
    elif seed is None:
        sampler = samplers.Sequential(num_samples=num_samples)
    else:
        raise click.UsageError("--seed has no effect without --sample random")
    run_export(source, out, pattern, sampler, shards, backend, as_json)


def run_export(
    source: inputs.Input,
    out: str,
    pattern: str,
    sampler: Sampler,
    shards: int | None,
    backend: str = "auto",
    as_json: bool = False,
) -> Records:
    from dask.utils import format_bytes

    from daskproc.export.job import frame_fields
    from daskproc.export.sink import write_records

    started = time.perf_counter()
    data, remark = source.open(backend)
    frames = data.frames(pattern)
    fields = frame_fields(frames, backend)
    records: Records = write_records(out, fields, sampler=sampler, shards=shards)
    seconds = time.perf_counter() - started
    size = sum(file.stat().st_size for file in records.files)
    options.say(f"{remark}\n{frames.plan}")
    if as_json:
        summary = {"records": len(records), "frames": len(frames), "fields": sorted(fields)}
        files = [str(file) for file in records.files]
        click.echo(json.dumps({**summary, "files": files, "bytes": size, "seconds": seconds}))
    else:
        click.echo(
            f"Wrote {len(records)} of {len(frames)} frames to {len(records.files)} shard(s) at "
            f"{out}: {format_bytes(size)} in {seconds:.1f} s. Fields: {', '.join(fields)}."
        )
    return records
