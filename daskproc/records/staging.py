"""MindRecord shards on their way to a disk or a store. Any number of processes can write them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from daskproc.errors import ArgumentError
from daskproc.places import each
from daskproc.records import commit, dataset, header, index, names, roll, verify
from daskproc.records.codec import Encoded
from daskproc.records.files import OpenFiles
from daskproc.records.header import Settings
from daskproc.records.layout import ShardPlan, ShardToWrite
from daskproc.records.pages import PageWriter
from daskproc.records.shard import Shard
from daskproc.records.site import Site
from daskproc.storage import LocalTree, Tree, system
from daskproc.storage.protection import Protected
from daskproc.storage.staging import Staged

# What an index says of the job that wrote its shard.
Origin = Mapping[str, Any] | None


@dataclass(frozen=True, kw_only=True)
class ShardsOnDisk(Staged):
    """A dataset in a local folder, which is published through the journal of `commit`."""

    site: Site
    shard_names: tuple[str, ...] = ()

    @classmethod
    def at(cls, path: Path, mode: str) -> Self:
        """Tidy up after writers that were killed, and refuse if `mode` forbids what is there."""
        unseen = cls(path=path, is_folder=True, site=Site(path, mode, (), ""))
        with system.writing(path):
            unseen.tidy()
        site = Site.survey(path, mode)
        return replace(unseen, path=site.target, site=site)

    @property
    def place(self) -> Path:
        return self.path

    def exists(self) -> bool:
        return bool(self.site.old_names)

    def refuse_inputs(self, inputs: Protected) -> None:
        self.site.refuse_inputs(inputs)

    def check_free(self) -> bool:
        self.site.check_unchanged(self.shard_names)
        return self.exists()

    def _receive(self, output: Path, work: Path) -> None:
        with commit.Lock(self.path, dataset.MOST_WAITING_SECONDS) as lock:
            if not output.exists():
                raise self.overtaken()
            self._copy_permissions(output)
            removed = self.site.removed(self.shard_names)
            lock.commit(output, self.shard_names, removed, self.check_free)

    def _copy_permissions(self, output: Path) -> None:
        """Each new file gets those of the old shard of its name, or of any other."""
        old_names = sorted(set(self.site.old_names) - self.site.strangers)
        old = {name: path for name in old_names if (path := self.path.with_name(name)).exists()}
        for name in self.shard_names if old else ():
            for new in filter(
                Path.exists, (output / name / n for n in (commit.DATA, commit.INDEX))
            ):
                system.copy_permissions(old.get(name) or next(iter(old.values())), new)


def files_of(tree: Tree, name: str) -> tuple[str, str]:
    """What a shard's data file and its index are called in a tree."""
    if isinstance(tree, LocalTree):
        return f"{name}/{commit.DATA}", f"{name}/{commit.INDEX}"
    return name, name + names.INDEX_ENDING


def shard_in(tree: Tree, name: str, files: OpenFiles | None = None) -> Shard:
    return Shard(tree.place(files_of(tree, name)[0]), files)


def write_planned_shard(
    tree: Tree,
    settings: Settings,
    to_write: ShardToWrite,
    entries: Iterable[Encoded],
    origin: Origin,
) -> int:
    """Write one shard and its index. Give the checksum of its header."""
    if to_write.old is not None:
        if not to_write.old.header.has_checksums:
            verify.require_sound(to_write.old)  # or the copy's checksums would vouch for damage
        entries = itertools.chain(to_write.old.entries(), entries)
    with tree.workshop() as folder:
        with closing(PageWriter(folder / commit.DATA, settings, to_write.shard_id)) as pages:
            for entry in entries:
                pages.add(entry)
            pages.finish()
        return deliver(tree, folder / commit.DATA, origin)


def deliver(tree: Tree, path: Path, origin: Origin) -> int:
    """Index a finished data file, and add both to the tree. Give the checksum of its header."""
    shard = Shard(path)
    name, checksum = shard.settings.names[shard.header.shard_id], shard.stamp[-1]
    with suppress(FileExistsError):
        tree.make_folder(name)
    _add_index(tree, shard, name, origin)
    del shard  # some systems cannot move a file that is open
    tree.add(files_of(tree, name)[0], path)
    return checksum


def _add_index(tree: Tree, shard: Shard, name: str, origin: Origin) -> None:
    with tree.workshop() as folder:
        index.write_index(shard, name, folder / commit.INDEX, origin)
        tree.add(files_of(tree, name)[1], folder / commit.INDEX)


def has_its_index(tree: Tree, shard: Shard, name: str) -> bool:
    """Whether the index was written for this very data file."""
    return index.read_origin(shard, tree.place(files_of(tree, name)[1])) is not None


def is_index_sound(tree: Tree, shard: Shard, name: str) -> bool:
    place = tree.place(files_of(tree, name)[1])
    return has_its_index(tree, shard, name) and not index.index_problem(shard, place, name)


def complete_on_disk(tree: Tree, site: Site, layout: ShardPlan, origin: Origin) -> None:
    """Tell the new shards which others they belong with, and the old ones of the new."""
    shard_names, files = layout.settings.names, OpenFiles()
    new = {
        (name := shard_names[to_write.shard_id]): shard_in(tree, name, files)
        for to_write in layout.to_write
    }
    for name, shard in new.items():
        # A task that ran twice at once may have left the data of one run and the other's index.
        if origin is not None and not has_its_index(tree, shard, name):
            _add_index(tree, shard, name, origin)
    shards = [new.get(name) or Shard(site.target.with_name(name), files) for name in shard_names]
    digests = [shard.header.digest for shard in shards]
    if site.mode == "resume":  # those that stay have lost the new ones, and know them
        for shard in shards:
            if shard not in new.values() and shard.roll() not in ([], digests):
                raise ArgumentError(
                    f"cannot resume {site.target}: its lost shards come out differently from "
                    f'those that {shard.path.name} was written with; use the mode "overwrite"'
                )
    roll.enroll(list(new.values()), digests)
    for shard in layout.renamed:
        text, name = shard.header_text(), shard.path.name
        with suppress(FileExistsError):
            tree.make_folder(name)
        start = header.renamed(text, shard_names).ljust(8 + len(text), b"\0")
        tree.put([(f"{name}/{commit.HEADER}", start)])


def complete_in_store(tree: Tree, layout: ShardPlan) -> None:
    """Tell the last shard, which is not in place yet, which others it belongs with."""
    shard_names = layout.settings.names
    if len(shard_names) > 1:
        digests = each(lambda name: shard_in(tree, name).header.digest, shard_names)
        with tree.workshop() as folder:
            tree.place(shard_names[-1]).download(folder / commit.DATA)
            roll.enroll([Shard(folder / commit.DATA)], digests)
            tree.add(shard_names[-1], folder / commit.DATA)
