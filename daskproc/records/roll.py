"""Telling the shards of one export from those of another that has the same names.

Each shard has a "roll": a list of the digests of all shards that were committed with it. An append
leaves the earlier rolls as they are, so the last one counts. On an object store, where a file
cannot be changed once it is written, only the last shard has its roll filled in.
"""

from __future__ import annotations

from collections.abc import Sequence

from daskproc.errors import ReadError
from daskproc.records import index
from daskproc.records.shard import Shard
from daskproc.records.table import roll_bytes
from daskproc.storage import system


def enroll(written: Sequence[Shard], digests: Sequence[bytes]) -> None:
    """Fill in the roll of shards that are not committed yet."""
    for shard in written:
        if shard.table and len(digests) > 1:
            system.write_in_place(shard.path, [(shard.table.roll_start, roll_bytes(digests))])


def require_one_export(shards: Sequence[Shard]) -> None:
    """Raise unless these shards were made together.

    They may be only some of a dataset, in any order.
    """
    if len(shards) < 2:
        return
    if listing := [shard for shard in shards if shard.table]:
        witness = max(listing, key=lambda shard: shard.header.shard_id)
        digests = dict(enumerate(witness.roll()))
        for shard in shards if digests else ():
            if shard is not witness and digests.get(shard.header.shard_id) != shard.header.digest:
                raise _mixed(shard, witness)
        return
    # Format 1 has no roll, but an export's indexes hold its recipe.
    origins = [(s, index.read_origin(s)) for s in shards if s.header.has_checksums]
    made = [
        (s, origin.get("recipe"))
        for s, origin in origins
        if origin and origin.get("mode") != "append"
    ]
    for shard, recipe in made[1:]:
        if recipe != made[0][1]:
            raise _mixed(shard, made[0][0])


def _mixed(one: Shard, other: Shard) -> ReadError:
    return ReadError(
        f"{one.path} and {other.path.name} come from different exports; copy or write the whole "
        "dataset again"
    )
