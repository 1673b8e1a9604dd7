"""Let the manual's reference, which reads the source, show the entries of shared parameters."""

import griffe

from daskproc.docstrings import with_shared_entries


class SharedParameters(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring:
            obj.docstring.value = with_shared_entries(obj.docstring.value)
