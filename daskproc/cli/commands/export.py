"""`daskproc export`: the main job."""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from daskproc.cli import inputs, options, running
from daskproc.cli.scaling import Scaling, scaling_options
from daskproc.errors import DaskprocError

if TYPE_CHECKING:
    from daskproc.records import Records
    from daskproc.samplers import Sampler


_SPLIT_NAMES = ("train", "validation", "test")


def _lengths(_context: Any, _option: Any, text: str | None) -> tuple[int, ...] | None:
    try:
        return text and tuple(map(int, re.split(r"\s*[,x]\s*|\s+", text.strip().lower())))  # type: ignore[return-value]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list of lengths, such as 64,64") from None


@click.command()
@partial(inputs.input_options, is_several=True)
@click.argument("out", type=options.parse_place)
@click.option("--pattern", default="projection", show_default=True, help="What makes a frame.")
@click.option("--patch", metavar="Y,X", callback=_lengths, help="Cut patches, such as 64,64.")
@click.option(
    "--stride", metavar="Y,X", callback=_lengths, help="Between patches.  [default: their size]"
)
@click.option(
    "--split",
    metavar="SHARES",
    callback=options.parse_percentiles,
    help="Write NAME-train, NAME-validation and NAME-test, such as 0.8,0.2. No scan is divided.",
)
@scaling_options
@click.option(
    "--sample",
    metavar="ORDER",
    default="sequential",
    show_default=True,
    help="Which frames, in what order: sequential, random, or a JSON file with a sampler.",
)
@click.option("--num-samples", type=click.IntRange(1), help="Take at most this many frames.")
@click.option("--seed", type=click.IntRange(0), help="The seed of a random order.  [default: 0]")
@click.option("--shards", type=int, help="How many files.  [default: one for each 256 MiB]")
@click.option(
    "--mode",
    type=click.Choice(["create", "overwrite", "append", "resume"], case_sensitive=False),
    default="create",
    show_default=True,
    help="What to do with records at OUT; resume finishes an export that was interrupted.",
)
@click.option(
    "--widen",
    is_flag=True,
    help="Store 8- and 16-bit images in 32 bits, which MindSpore reads as arrays, not as bytes.",
)
@options.backend_option
@options.dry_run_option
@options.json_option
@running.resource_options
def export(sample: str, num_samples: int | None, seed: int | None, **flags: Any) -> None:
    """Sample the frames of each FILE into shards at OUT: Parquet if it ends so, else MindRecord.

    Each record has the image, its frame number, its quartiles and its coordinates, or for a patch
    its corner. Patches, and the frames of several files, also have the number of their scan.
    """
    from daskproc.export.frames import sampler_named

    try:
        sampler = sampler_named(sample, num_samples, seed)
    except DaskprocError as error:
        raise click.UsageError(f"--{error}") from None
    run_export(sampler=sampler, **flags)


def run_export(
    source: Sequence[inputs.FileChoice],
    out: str,
    sampler: Sampler,
    pattern: str = "projection",
    patch: tuple[int, ...] | None = None,
    stride: tuple[int, ...] | None = None,
    split: tuple[float, ...] | None = None,
    scaling: Scaling | None = None,
    backend: str = "auto",
    dry_run: bool = False,
    as_json: bool = False,
    **sink_options: Any,
) -> list[Records]:
    from dask.utils import format_bytes

    from daskproc.export.frames import fields_of_scans, patches_of
    from daskproc.export.sink import write_several

    if stride and not patch:
        raise click.UsageError("--stride has no effect without --patch")
    if split and len({os.path.realpath(choice.file) for choice in source}) < len(source):
        raise click.UsageError("a file is given twice, so --split could put it on both sides")
    started, scans, remarks = time.perf_counter(), [], []
    for choice in source:
        data, chosen = choice.open(backend)
        data, scaled = (scaling or Scaling()).apply(data, backend)
        scans.append(data.frames(pattern))
        remarks += [chosen, scaled]
    fields: Any = patches_of(scans, patch, stride) if patch else fields_of_scans(scans, backend)
    total, what = (len(fields), "patches") if patch else (sum(map(len, scans)), "frames")
    outputs = (
        _split_samplers(out, sampler, split, _groups(fields, scans)) if split else {out: sampler}
    )
    job = write_several(outputs, fields, **sink_options)
    if dry_run:
        options.show_plan(job, as_json, *remarks)
        return []
    written: list[Records] = job.compute()
    seconds, summaries = time.perf_counter() - started, []
    options.say("\n".join(filter(None, [*remarks, str(job.plan)])))
    for (path, order), records in zip(outputs.items(), written, strict=True):
        size, count = records._nbytes, order.count(total)
        summary: dict[str, Any] = {"records": len(records), what: total, "sampled": count}
        summary |= {"fields": sorted(records.schema), "files": list(map(str, records.files))}
        summaries.append({**summary, "bytes": size, "seconds": seconds})
        if not as_json:
            now = "" if count == len(records) else f", which now has {len(records)} records"
            click.echo(
                f"Wrote {count} of {total} {what} in {seconds:.1f} s to {path}{now}: "
                f"{format_bytes(size)} in {len(records.files)} shard(s). "
                f"Fields: {', '.join(records.schema)}."
            )
    if as_json:
        click.echo(json.dumps(summaries if split else summaries[0]))
    return written


def _groups(fields: Any, scans: Sequence[Any]) -> Any:
    """Return the group of each record for a split: its scan, or its frame if there is only one
    scan.
    """
    import numpy as np

    if isinstance(fields, dict):
        return np.asarray(fields["scan" if len(scans) > 1 else "frame"])
    if len(scans) > 1 or len(fields._axes) == scans[0].data.ndim:
        return fields.scans
    corners = fields._numbering.locate(np.arange(len(fields))).corners
    return np.unique(np.delete(corners, fields._axes, axis=1), axis=0, return_inverse=True)[1]


def _split_samplers(
    out: str, sampler: Sampler, shares: Sequence[float], groups: Any
) -> dict[str, Sampler]:
    from daskproc.samplers import split

    if not 1 < len(shares) <= len(_SPLIT_NAMES) or sampler.child is not None:
        raise click.UsageError("--split takes two or three shares, and a sampler without a child")
    stem, suffix = os.path.splitext(getattr(out, "full", out).rstrip("/" + os.sep))
    parts = split(shares, groups=groups, seed=getattr(sampler, "seed", 0))
    return {
        options.parse_place(f"{stem}-{name}{suffix}"): replace(sampler, child=part)
        for name, part in zip(_SPLIT_NAMES, parts, strict=False)
    }
