"""MindRecord files: MindSpore's sharded format for training records."""

from daskproc.records.reader import Records
from daskproc.records.writer import Writer

__all__ = ["Records", "Writer"]
