"""Files and URLs: all that daskproc asks of the operating system and of object stores."""

from daskproc.storage.destination import Destination, Kind, Stopped
from daskproc.storage.local import OnDisk
from daskproc.storage.protection import Protected
from daskproc.storage.remote import InStore, Uploaded
from daskproc.storage.trees import Extent, LocalTree, Tree

__all__ = [
    "Destination",
    "Extent",
    "InStore",
    "Kind",
    "LocalTree",
    "OnDisk",
    "Protected",
    "Stopped",
    "Tree",
    "Uploaded",
]
