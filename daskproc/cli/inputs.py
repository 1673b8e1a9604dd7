"""FILE and the flags that say which part of it to use. They reach a command as one value."""

from __future__ import annotations

import functools
import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from daskproc.cli.options import Command, expand_globs, parse_number, parse_place
from daskproc.errors import ReadError

if TYPE_CHECKING:
    from daskproc.data import Data


@dataclass(frozen=True)
class FileChoice:
    """FILE, and the flags that say which part of it to use."""

    file: str
    dataset: str | None = None
    frames: str = "projections"
    normalize: bool = False
    flats: str | float | None = None
    darks: str | float | None = None
    angles: str | None = None
    preview: str | None = None
    mask_values: Sequence[float] = ()
    raw: bool = False
    partial: bool = False

    def open(self, backend: str = "auto") -> tuple[Data, str]:
        """Open the data.

        Also return a remark on what was chosen, to print once all arguments are valid.
        """
        from daskproc.readers.decoding import without_values

        data, remark = self._normalized(backend) if self.normalize else self._raw()
        # The scan's stacks have their masks already, but correcting them can make more NaN.
        left = [value for value in self.mask_values if value != value or not self.normalize]
        data = without_values(data, left)
        if self.preview is None:
            return data, f"{remark}."
        previewed = data.preview(self.preview)
        return previewed, f"{remark}; the preview is {previewed.shape}."

    @property
    def _how(self) -> dict[str, Any]:
        return {"decode": not self.raw, "partial": self.partial}

    def _normalized(self, backend: str) -> tuple[Data, str]:
        from daskproc import tomo

        if self.frames != "projections":
            raise click.UsageError("--normalize corrects the projections; leave out --frames")
        scan = tomo.open_scan(
            self.file,
            self.flats,
            self.darks,
            dataset=self.dataset,
            angles=self.angles,
            mask_value=self.mask_values,
            **self._how,
        )
        data = tomo.normalize(scan, backend=backend)
        return data, (
            f"Using the {data.shape[0]} projections of {data.name}, corrected with "
            f"{scan.flats.shape[0]} flats and {scan.darks.shape[0]} darks"
        )

    def _raw(self) -> tuple[Data, str]:
        from daskproc import tomo
        from daskproc.readers.nexus import IMAGE_KEY
        from daskproc.tomo.scan import frames_of_kind

        if (self.flats, self.darks) != (None, None):
            raise click.UsageError("--flats and --darks have no effect without --normalize")
        if self.angles and self.frames != "projections":
            raise click.UsageError("--angles labels the projections; leave out --frames")
        if self.angles or self.frames in ("flats", "darks"):
            scan = tomo.open_scan(self.file, dataset=self.dataset, angles=self.angles, **self._how)
            selected: Data = getattr(scan, self.frames)
            whole = selected.name
        else:
            data = self._whole()
            whole = f"{data.name} {data.shape}"
            if self.frames == "all" or IMAGE_KEY not in data.coords:
                return data, f"Using {whole}"
            selected = frames_of_kind(data, self.frames)
            flats, darks = (frames_of_kind(data, kind).shape[0] for kind in ("flats", "darks"))
            whole += f", which also has {flats} flats and {darks} darks"
        if not selected.shape[0]:
            raise click.UsageError(f"{self.file} has no {self.frames}; try --frames all")
        return selected, f"Using the {selected.shape[0]} {self.frames} of {whole}"

    def _whole(self) -> Data:
        from daskproc import readers
        from daskproc.readers.contents import ScanWarning

        with warnings.catch_warnings():
            if self.frames != "all":  # otherwise flats and darks would be taken for projections
                warnings.simplefilter("error", ScanWarning)
            try:
                return readers.open(self.file, self.dataset, **self._how)
            except ScanWarning as fault:
                raise ReadError(f"{fault}; use --frames all to take every frame") from None


def _reference(text: str) -> str | float:
    is_number = re.fullmatch(r"\d+(\.\d*)?", text) and not os.path.exists(text)
    return float(text) if is_number else parse_place(text)


def input_options(command: Command, is_several: bool = False) -> Command:
    """Give a command FILE and its flags, as the argument `source`.

    With `is_several` that is a list.
    """

    @click.argument(
        "file",
        type=parse_place,
        nargs=-1 if is_several else 1,
        required=True,
        callback=expand_globs,
    )
    @click.option("--dataset", metavar="PATH", help="The array's path inside FILE.")
    @click.option(
        "--frames",
        type=click.Choice(["projections", "flats", "darks", "all"], case_sensitive=False),
        default="projections",
        help="Which frames of a scan to use.  [default: projections]",
    )
    @click.option("--normalize", is_flag=True, help="Correct with the median flat and dark.")
    @click.option(
        "--flats", metavar="FILE", type=_reference, help="Flats for --normalize, or one number."
    )
    @click.option(
        "--darks", metavar="FILE", type=_reference, help="Darks for --normalize, or one number."
    )
    @click.option("--angles", metavar="FILE", help="A text file with each projection's angle.")
    @click.option(
        "--preview",
        metavar="TEXT",
        help="A part of the chosen frames, in Savu's syntax: 'mid-5:mid+5, :, 0:end:2'.",
    )
    @click.option(
        "--mask-value",
        "mask_values",
        metavar="VALUE",
        multiple=True,
        type=parse_number,
        help="Mask this stored value, such as 65535 or nan. May be repeated.",
    )
    @click.option("--raw", is_flag=True, help="Use the values as stored: unscaled and unmasked.")
    @click.option("--partial", is_flag=True, help="Use what a stopped or running scan has so far.")
    @functools.wraps(command)
    def with_input(**flags: Any) -> None:
        file_flags = {name: flags.pop(name) for name in FileChoice.__dataclass_fields__}
        files = file_flags.pop("file")
        source = [FileChoice(file, **file_flags) for file in (files if is_several else [files])]
        command(source=source if is_several else source[0], **flags)

    return with_input
