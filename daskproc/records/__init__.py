"""MindRecord files: MindSpore's sharded format for training records."""

from daskproc.records.reader import Records

__all__ = ["Records"]
