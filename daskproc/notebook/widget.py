"""The explorer's state. The browser sets what to show, and gets back what to draw."""

from __future__ import annotations

import math
import threading
import time
import warnings
from asyncio import CancelledError
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import anywidget
import matplotlib
import traitlets
from dask.utils import format_bytes

from daskproc.data import Data, Frames, default_dims, renamed
from daskproc.errors import ArgumentError, DaskprocError, DaskprocWarning, inert
from daskproc.inspection.operands import description, numbers
from daskproc.notebook.place import Place
from daskproc.notebook.scene import Limits, Scene
from daskproc.notebook.still import still_page
from daskproc.notebook.trend import Trend
from daskproc.patterns import Pattern, frame_axes, implied_patterns
from daskproc.pictures import Ruler
from daskproc.pictures.reduction import MARKS, check_contrast
from daskproc.settings.schedulers import active_client

# The quartile plot reads all of the data, so past this size it waits to be asked.
_READ_UNASKED_BYTES = 1 << 30
_SECONDS_BETWEEN_REPORTS = 0.2
_CLOSED = "the cluster was closed while the data was being read"
# Data that has one of these has no use for the patterns of a scan, so these come first.
_FIRST = ("waterfall", "volume_xz", "volume_xy", "volume_yz")


class _Superseded(Exception):
    """Nobody is waiting for this computation any more."""


class Explorer(anywidget.AnyWidget):
    """The widget that `explore` makes. Code can read and set its attributes.

    Attributes
    ----------
    pattern : str
        The name of the pattern whose frames are shown.
    frame : int
        The number of the frame on show.
    contrast : (float, float)
        The percentiles at the two ends of the colour scale.
    colormap : str
        The name of one of Matplotlib's colormaps.
    log : bool
        Whether the scale is logarithmic.
    error : str
        Why the frame cannot be shown, or an empty string.
    """

    # A widget's script is one module, so the two files are joined.
    _esm = "".join(
        Path(__file__).with_name(name).read_text("utf-8") for name in ("drawing.js", "explorer.js")
    )
    _css = Path(__file__).with_name("explorer.css")

    pattern = traitlets.Unicode().tag(sync=True)
    frame = traitlets.CInt().tag(sync=True)
    contrast = traitlets.Tuple(traitlets.CFloat(), traitlets.CFloat(), default_value=(1, 99)).tag(
        sync=True
    )
    colormap = traitlets.Unicode("gray").tag(sync=True)
    log = traitlets.CBool().tag(sync=True)
    error = traitlets.Unicode().tag(sync=True)

    _hold = traitlets.Bool().tag(sync=True)  # keep the colour scale from frame to frame
    _window: Any = traitlets.List().tag(sync=True)
    _about: Any = traitlets.Dict().tag(sync=True)
    _drawing: Any = traitlets.Dict().tag(sync=True)
    _plot: Any = traitlets.Dict().tag(sync=True)
    # The browser numbers its requests, and shows that it waits until it gets the number back.
    _asked = traitlets.Int().tag(sync=True)
    _answered = traitlets.Int().tag(sync=True)

    def __init__(
        self,
        subject: Any,
        beside: Any,
        pattern: str | None,
        labels: tuple[str, str] | None,
        **state: Any,
    ) -> None:
        self._data = numbers(subject)
        self._beside = [] if beside is None else [_lined_up(numbers(beside), self._data)]
        self._labels = _labels_of([self._data, *self._beside], labels)
        self._place = Place(self._data)
        self._patterns = _drawable_patterns(self._data, subject)
        self._frames: Frames[Data] | None = None
        self._others: list[Frames[Data]] = []
        self._scene: Scene | None = None
        self._limits: Limits | None = None
        self._trend: Trend | None = None
        self._job: threading.Thread | None = None
        # A widget that fails while it is made would stay registered, so check first.
        name = _known_pattern(pattern or next(iter(self._patterns)), self._patterns)
        _check_appearance(state["contrast"], state["colormap"])
        super().__init__(pattern=name, **state)
        self._open_pattern(keep_place=False)
        watched = ["pattern", "frame", "contrast", "colormap", "log", "_hold", "_window"]
        self.observe(self._on_change, watched)
        self.on_msg(self._on_message)

    def __repr__(self) -> str:
        return inert(f"<Explorer of {description(self._data)}: {self.pattern} {self.frame}>")

    def _ipython_display_(self) -> None:
        from IPython.display import display

        content, metadata = self._repr_mimebundle_()  # type: ignore[misc]
        display(content, metadata=metadata, raw=True)  # type: ignore[no-untyped-call]
        if self._scene is not None and not self.error:
            figure = self._scene.figure(
                contrast=self.contrast, log=self.log, colormap=self.colormap
            )
            page = still_page(figure, repr(self), self.model_id)
            display({"text/html": page}, raw=True)  # type: ignore[no-untyped-call]

    def set_state(self, sync_data: Any) -> None:
        try:
            super().set_state(sync_data)
        finally:
            self._answered = self._asked

    def close(self) -> None:
        self._job = None
        super().close()

    def _on_change(self, change: Any) -> None:
        if change.name in ("contrast", "log"):
            self._limits = None
        with self.hold_sync():
            if change.name == "pattern":
                self._open_pattern(keep_place=True)
            else:
                self._draw()

    def _open_pattern(self, keep_place: bool) -> None:
        self._frames = self._scene = self._limits = self._trend = self._job = None
        size = math.prod(self._data.shape) * self._data.dtype.itemsize
        about: dict[str, Any] = {
            "title": _title_of(self._data),
            "labels": self._labels,
            "id": self.model_id,
            "axes": [],
            "patterns": list(self._patterns),
            "marks": MARKS,
            "frames": 0,
        }
        self._plot = {}
        with self._errors_shown(), warnings.catch_warnings():
            warnings.simplefilter("ignore", DaskprocWarning)  # they are advice on whole jobs
            name = _known_pattern(self.pattern, self._patterns)
            frames = self._data.frames(self._patterns[name])
            about["frames"] = len(frames)
            dims = frames._dims(frames._axes.slices)
            about["axes"] = list(zip(dims, frames._slice_lengths, strict=True))
            self._others = [other.frames(self._patterns[name]) for other in self._beside]
            if keep_place:  # nothing is drawn while there are no `_frames`
                self.frame, self._window = self._place.find_in(frames)
            self._frames = frames
        self._about = about
        self._draw()
        if self._frames is None or len(self._frames) < 2:
            return
        if size <= _READ_UNASKED_BYTES:
            self._start_trend(self._frames)
        else:
            self._plot = {"offer": format_bytes(size)}

    def _draw(self) -> None:
        if self._frames is None:
            return
        with self._errors_shown():
            _check_appearance(self.contrast, self.colormap)
            number = self.frame + len(self._frames) * (-len(self._frames) <= self.frame < 0)
            if self._scene is None or self._scene.number != number:
                self._scene = None
                self._scene = Scene([self._frames, *self._others], self._labels, number)
            limits = (self._hold and self._limits) or self._scene.limits(self.contrast, self.log)
            if not self._scene.is_blank(self.log):  # a blank frame has no scale worth holding
                self._limits = limits
            self._drawing = self._scene.describe(limits, self._window, self.colormap, self.log)
            self._place.remember(self._frames, number, self._window)

    @contextmanager
    def _errors_shown(self) -> Iterator[None]:
        """An exception in a widget's callback would go to a log that nobody reads."""
        with self.hold_sync():
            try:
                yield
                self.error = ""
            except Exception as error:
                # The last frame must not pass for the one that failed.
                self.error, self._drawing = _message(error), {}

    def _on_message(self, _widget: Any, message: dict[str, Any], _buffers: Any) -> None:
        match message:
            case {"point": place}:
                text = ""
                if self._scene is not None:
                    with suppress(IndexError, ValueError):  # the pattern has changed meanwhile
                        text = self._scene.value_at(place)
                self.send({"value": text})
            case {"pick": number, "reach": reach} if self._trend is not None:
                self.frame = self._trend.frame_near(number, reach)
            case {"measure": True} if self._frames is not None and "progress" not in self._plot:
                self._start_trend(self._frames)

    def _start_trend(self, frames: Frames[Data]) -> None:
        """On a thread, so that the slider and the notebook keep working meanwhile."""
        self._plot = {"progress": 0}
        self._job = threading.Thread(target=self._measure_trend, args=(frames,), daemon=True)
        self._job.start()

    def _measure_trend(self, frames: Frames[Data]) -> None:
        job, reported = threading.current_thread(), time.monotonic()

        def report(done: int, total: int) -> None:
            nonlocal reported
            if self._job is not job:
                raise _Superseded
            if time.monotonic() > reported + _SECONDS_BETWEEN_REPORTS:
                self._plot, reported = {"progress": done / max(1, total)}, time.monotonic()

        client = None
        try:
            client = active_client()
            trend = Trend.measure(frames, report)
            plot = trend.describe()
        except (Exception, CancelledError) as error:
            trend, plot = None, {"error": _CLOSED if _has_closed(client) else _message(error)}
        if self._job is job:
            self._trend, self._plot = trend, plot


def _has_closed(client: Any) -> bool:
    if client is not None and client.status == "running":
        time.sleep(1)  # its jobs fail a moment before it says so
    return client is not None and client.status != "running"


def _lined_up(other: Data, data: Data) -> Data:
    if other.dims == default_dims(data.ndim) or data.dims == default_dims(other.ndim):
        other = renamed(other, data.dims)
    other = other.transpose(data.dims) if set(other.dims) == set(data.dims) else other
    if (other.dims, other.shape) != (data.dims, data.shape):
        raise ArgumentError(f"{other!r} cannot be shown beside {data!r}; their axes differ")
    return other


def _title_of(data: Data) -> str:
    """The array's name and shape, and the scalar coordinates that a selection has left."""
    scalars = {name: values for name, values in data.coords.items() if not values.ndim}
    texts = (f"{name} = {Ruler(name, value[None]).text(0)}" for name, value in scalars.items())
    return ", ".join([description(data), *texts])


def _labels_of(sides: list[Data], given: tuple[str, str] | None) -> list[str]:
    """What each picture is called: as given, by its name, or else by its argument of `explore`."""
    if given is None:
        names = [side.name or "" for side in sides]
        are_telling = all(names) and len(set(names)) == len(names)
        return names if are_telling else ["data", "beside"][: len(sides)]
    if len(sides) != 2 or not isinstance(given, tuple | list) or len(given) != 2:
        raise ArgumentError(f"labels is two texts, one for data and one for beside, not {given!r}")
    return list(map(str, given))


def _message(error: BaseException) -> str:
    text = str(error) if isinstance(error, DaskprocError) else f"{type(error).__name__}: {error}"
    return "\n".join([text, *getattr(error, "__notes__", [])])


def _drawable_patterns(data: Data, subject: Any) -> dict[str, Pattern]:
    """The patterns with one or two core axes. The one to start with comes first."""
    if not data.ndim or not all(data.shape):
        raise ArgumentError(f"an array of shape {data.shape} has no frames to explore; use view")
    volumes = {n: p for n, p in implied_patterns(data.dims, {}).items() if n in _FIRST}
    patterns = volumes | data.patterns | ({"image": Pattern((0, 1))} if data.ndim == 2 else {})
    patterns = {name: pattern for name, pattern in patterns.items() if len(pattern.core) <= 2}
    if not isinstance(subject, Frames):
        first = {name: patterns[name] for name in _FIRST if name in patterns}
        return first | dict(sorted(patterns.items(), key=lambda item: -len(item[1].core)))
    axes = subject._axes
    if len(axes.core) > 2:
        raise ArgumentError(f"cannot draw frames of {len(axes.core)} axes; choose another pattern")
    same = (name for name, p in patterns.items() if frame_axes(p, data.dims) == axes)
    name = next(same, "as given")
    return {name: Pattern(axes.core, axes.slices[::-1])} | patterns


def _known_pattern(name: str, patterns: dict[str, Pattern]) -> str:
    if str(name).lower() not in patterns:
        raise ArgumentError(f"cannot draw pattern {name!r}; choose from: {', '.join(patterns)}")
    return name.lower()


def _check_appearance(contrast: tuple[float, float], colormap: str) -> None:
    check_contrast(contrast)
    if colormap not in matplotlib.colormaps:
        raise ArgumentError(f"Matplotlib has no colormap {colormap!r}; try 'gray' or 'viridis'")
