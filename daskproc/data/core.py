"""`Data`: a lazy array with axis names, coordinates, patterns and a mask."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from types import EllipsisType
from typing import TYPE_CHECKING, Any

import numpy as np
from dask.utils import format_bytes
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike

from daskproc.data import arithmetic, choosing, reducing, reshaping, selecting, ufuncs
from daskproc.data.coercion import labelled
from daskproc.data.collection import Collection
from daskproc.data.frames import Frames
from daskproc.data.labelled import Labelled
from daskproc.data.labels import as_data_array, coordinate, coordinate_like, place_of, units_of
from daskproc.display import Displayed, Summary, printable
from daskproc.docstrings import documented
from daskproc.errors import ArgumentError, ArgumentTypeError
from daskproc.functions import percentiles
from daskproc.ops import folds
from daskproc.ops.masks import Masked
from daskproc.patterns import Axes, AxisName, Pattern, axes_of, by_axis
from daskproc.previews import Preview, preview_index
from daskproc.sources import Memory
from daskproc.steps import step

if TYPE_CHECKING:
    import xarray


class Data(Collection, NDArrayOperatorsMixin, Displayed):
    """A lazy array with axis names, coordinates, patterns, a mask and a history.

    Make one with `open` or `from_array`. Each step gives new `Data` without reading anything, and
    so do operators and NumPy's ufuncs. They line up other `Data` by the names of its axes, and
    plain arrays by their last axes. Values are read by `compute`, `numpy.asarray`, `save` and
    `write_records`.

    ``data[...]`` selects by position, as Python does. Unlike in NumPy, several lists each pick
    along their own axis.

    Attributes
    ----------
    dims : tuple of str
        The name of each axis, such as ``("angle", "y", "x")``.
    name : str or None
        What the array is called, such as the name of its dataset in a file.
    attrs : dict
        Free metadata. The entry "units" survives the steps that leave it true.

    Examples
    --------
    >>> stack = dp.from_array(np.arange(12).reshape(3, 2, 2), dims=["time", "y", "x"])
    >>> change = stack - stack.min("time")
    >>> change[2].compute()
    array([[8, 8],
           [8, 8]])
    """

    __array_priority__ = 20  # above a masked array's, which would otherwise compute all of this
    __hash__ = object.__hash__

    def __getitem__(self, index: Any) -> Data:
        """Select by Python's rules. A list picks along its own axis alone."""
        return _select(self, index if isinstance(index, tuple) else (index,))

    @step
    def sel(
        self, labels: Mapping[str, Any] | None = None, /, *, method: str | None = None, **more: Any
    ) -> Data:
        """Select by the values of coordinates, as xarray does.

        Parameters
        ----------
        labels : dict, optional
            For some coordinates, by name, the values to select: one value, a list, or a slice,
            which includes both of its ends. An axis without a coordinate is selected by position.
        method : {None, "nearest"}, default None
            With "nearest", take the nearest value where there is no equal one.
        **more : object
            Entries of `labels`, given as keywords.

        Returns
        -------
        Data
            The lazy selection. A single value drops its axis.

        Examples
        --------
        >>> data = dp.from_array([7, 8, 9], dims=["angle"], coords={"angle": [0, 45, 90]})
        >>> data.sel(angle=slice(0, 45)).compute()
        array([7, 8])
        """
        return selecting.by_labels(self, {**(labels or {}), **more}, method)

    @step
    def preview(self, preview: Preview | Mapping[AxisName, str | int]) -> Data:
        """Select by position, in the syntax of Savu's previews.

        An entry is ``start:stop:step:chunk``, where `chunk` takes that many neighbours around each
        position. Its fields may calculate with ``start``, ``mid`` and ``end``. Unlike in Python, -1
        means ``end``, so ``0:-1`` is a whole axis, and a stop past the end is an error.

        Parameters
        ----------
        preview : str, sequence or dict
            An entry for each axis, as a list or joined by commas; or a dict with entries for some
            axes.

        Returns
        -------
        Data
            The lazy selection. It has all the axes: a single index leaves one of length 1.

        Examples
        --------
        >>> dp.from_array(np.zeros((10, 6, 8))).preview("mid-2:mid+2, 0, 0:-1:2").shape
        (4, 1, 4)
        """
        if isinstance(preview, Mapping):
            given = by_axis(preview, self.dims, "preview")
            preview = [given.get(axis, ":") for axis in range(self.ndim)]
        picks = selecting.by_index(self, preview_index(preview, self.dims, self.shape))
        return self._selected(picks)

    def frames(
        self,
        pattern: str | Pattern,
        max_frames: str | int = "multiple",
        *,
        limit: int | None = None,
        slice_axis: AxisName | None = None,
        fixed: Mapping[AxisName, int] | None = None,
        getall: tuple[str | Pattern, AxisName] | None = None,
        split: Mapping[AxisName, int] | None = None,
    ) -> Frames[Data]:
        """View the data as a sequence of frames, such as projections or sinograms.

        Parameters
        ----------
        pattern : str or Pattern
            Which axes make a frame: a `Pattern`, or the name of one in `patterns`, in any letter
            case.
        max_frames : "single", "multiple" or int, default "multiple"
            How many frames `Frames.map` passes in one call: one bare frame, a batch whose size
            daskproc chooses, or a batch of up to this many.
        limit : int, optional
            The most frames in a batch, whatever `max_frames` is.
        slice_axis : int or str, optional
            The slice axis that changes fastest from frame to frame. By default, the pattern
            decides.
        fixed : dict, optional
            One position for each of some slice axes. Those axes then have length 1.
        getall : (pattern, axis), optional
            What to do if the data lacks `pattern`: all frames of this other pattern along this
            slice axis then make one frame.
        split : dict, optional
            A length, in elements, for each of some core axes. Chunks and calls then hold tiles of
            that size in place of whole frames.

        Returns
        -------
        Frames
            The frames. Nothing is read yet.

        Examples
        --------
        >>> sinograms = dp.from_array(np.zeros((180, 4, 64))).frames("sinogram")
        >>> len(sinograms), sinograms[0].shape
        (4, (180, 64))
        """
        axes = choosing.chosen_axes(self.dims, self._patterns, pattern, getall, slice_axis)
        data = self if fixed is None else self[choosing.fixed_index(fixed, axes, self.dims)]
        batching = choosing.chosen_batching(max_frames, limit, split, axes, self.dims)
        return Frames._of(data, axes, batching)

    @step
    def transpose(
        self, *axes: AxisName | EllipsisType | Sequence[AxisName | EllipsisType] | None
    ) -> Data:
        """Put the axes in another order.

        Parameters
        ----------
        *axes : int, str or Ellipsis
            The axes in their new order, one by one or as a sequence. ``...`` stands for all the
            others. By default, the order is reversed.

        Returns
        -------
        Data
            The lazy result. Coordinates and the data's own patterns follow their axes.

        Examples
        --------
        >>> dp.from_array(np.zeros((2, 3, 4)), dims=["t", "y", "x"]).transpose(..., "t").dims
        ('y', 'x', 't')
        """
        if len(axes) == 1 and (axes[0] is None or isinstance(axes[0], tuple | list)):
            return reshaping.transpose(self, axes[0] or ())
        return reshaping.transpose(self, axes)

    @property
    def T(self) -> Data:
        """The data with its axes in reverse order."""
        return self.transpose()

    @step
    def rename(self, names: Mapping[str, str] | None = None, /, **more: str) -> Data:
        """Give axes or coordinates other names.

        Parameters
        ----------
        names : dict of str to str, optional
            The new name for each of some present ones.
        **more : str
            Entries of `names`, given as keywords.

        Returns
        -------
        Data
            The same values under the new names.

        Examples
        --------
        >>> dp.from_array(np.zeros((2, 3))).rename(dim_0="y", dim_1="x").dims
        ('y', 'x')
        """
        return reshaping.rename(self, {**(names or {}), **more})

    @step
    def drop_vars(self, names: str | Sequence[str]) -> Data:
        """Remove coordinates.

        Parameters
        ----------
        names : str or sequence of str
            The coordinates to remove.

        Returns
        -------
        Data
            The same values and axes, without those coordinates.

        Examples
        --------
        >>> dp.from_array([7, 8], dims=["x"], coords={"x": [0.0, 0.5]}).drop_vars("x").coords
        {}
        """
        return reshaping.drop_coords(self, [names] if isinstance(names, str) else names)

    @step
    def bin(self, sizes: Mapping[AxisName, int] | None = None, /, **more: int) -> Data:
        """Downsample by averaging blocks of neighbouring elements, which do not overlap.

        Parameters
        ----------
        sizes : dict, optional
            The length of a block, in elements, for each of some axes. It must divide the axis.
        **more : int
            Entries of `sizes`, given as keywords.

        Returns
        -------
        Data
            The lazy means, which leave out masked elements and NaN. Coordinates are averaged too.

        Examples
        --------
        >>> dp.from_array(np.arange(4.0), dims=["x"]).bin(x=2).compute()
        array([0.5, 2.5])
        """
        return reshaping.bin_(self, {**(sizes or {}), **more})  # type: ignore[dict-item]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        out = options.pop("out", ())
        if method != "__call__" or ufunc.signature or "where" in options:
            raise ArgumentTypeError(
                f"{ufunc.__name__}.{method} with {sorted(options) or 'these arguments'} is not "
                "lazy; use a method of Data, or np.asarray(data)"
            )
        # `data += 1` makes new data, as it does for numbers. An array to fill gets the values.
        if out and not isinstance(out[0], Data):
            arrays = [np.asarray(item) if isinstance(item, Data) else item for item in inputs]
            return ufunc(*arrays, out=out, **options)
        return ufuncs.call(ufunc, self, inputs, options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        from daskproc.functions import numpy_functions

        return numpy_functions.call(function, arguments, keywords)

    @step
    def apply(self, function: Callable[..., Any], /, *others: Any, **keywords: Any) -> Any:
        """Apply a function that treats each element separately.

        The function may be called more than once for an element. For a costly one, or one that
        looks at neighbours, use `Frames.map`.

        Parameters
        ----------
        function : callable
            It is called as ``function(values, *others, **keywords)`` on NumPy arrays, and returns
            an array of their shape, or a tuple of such arrays.
        *others : Data, array_like or number
            Further operands, which are lined up with the data as in arithmetic.
        **keywords : object
            These go to every call as they are.

        Returns
        -------
        Data or tuple of Data
            The lazy result. An element is masked if it is masked in any operand.

        Examples
        --------
        >>> dp.from_array([1.26, 2.71]).apply(np.round, decimals=1).compute()
        array([1.3, 2.7])
        """
        complete = partial(function, **keywords) if keywords else function
        return arithmetic.combine(self, complete, (self, *others), "apply")

    @step
    def astype(self, dtype: DTypeLike) -> Data:
        """Convert the elements to another type, by NumPy's rules.

        Parameters
        ----------
        dtype : dtype
            The new type. To scale values into the range of an integer type, use `rescale` instead.

        Returns
        -------
        Data
            The lazy result.

        Examples
        --------
        >>> dp.from_array([1, 2]).astype("float32").compute()
        array([1., 2.], dtype=float32)
        """
        function = partial(np.asarray, dtype=np.dtype(dtype))
        return arithmetic.combine(self, function, [self], "astype")

    @step
    def clip(
        self,
        min: ArrayLike | Data | None = None,
        max: ArrayLike | Data | None = None,
        out: None = None,
    ) -> Data:
        """Move the values that lie outside two limits onto those limits.

        Parameters
        ----------
        min : float, array_like or Data, optional
            The lower limit. By default there is none.
        max : float, array_like or Data, optional
            The upper limit. By default there is none.
        out : None
            It is here for NumPy's signature. A lazy result cannot fill an array.

        Returns
        -------
        Data
            The lazy result.

        Examples
        --------
        >>> dp.from_array([-3, 5, 20]).clip(0, 10).compute()
        array([ 0,  5, 10])
        """
        if out is not None:
            raise ArgumentTypeError("clip is lazy, so it cannot fill out=; use its compute()")
        return arithmetic.combine(self, np.clip, [self, min, max], "clip")

    @property
    @step
    def real(self) -> Data:
        """The real part."""
        return arithmetic.combine(self, np.real, [self], "real")

    @property
    @step
    def imag(self) -> Data:
        """The imaginary part."""
        return arithmetic.combine(self, np.imag, [self], "imag")

    @property
    def mask(self) -> Data | None:
        """Lazy booleans that are True where an element is left out, or None without a mask."""
        if self._mask_source is None:
            return None
        return _mask(self)

    @step
    def where(self, valid: ArrayLike | Data) -> Data:
        """Mask the elements at which a condition is False.

        Parameters
        ----------
        valid : array_like of bool or Data
            True for the elements to keep. It is lined up with the data as in arithmetic.

        Returns
        -------
        Data
            The same values with a mask. Elements that were masked before stay so.

        Examples
        --------
        >>> data = dp.from_array([1.0, 3.0, 9999.0])
        >>> float(data.where(data < 100).mean())
        2.0
        """
        return arithmetic.where(self, valid)

    @step
    def filled(self, value: complex | np.generic) -> Data:
        """Replace the masked elements with a value, and remove the mask.

        Parameters
        ----------
        value : number
            What masked elements become. NaN turns integer data into floats.

        Returns
        -------
        Data
            The lazy result, which has no mask.

        Examples
        --------
        >>> dp.from_array([1, 2, 3]).where([True, False, True]).filled(0).compute()
        array([1, 0, 3])
        """
        return arithmetic.filled(self, value)

    @step
    def sum(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        keepdims: bool = False,
    ) -> Data:
        """Compute the sum along some axes.

        Masked elements and NaN are left out. Sums of integers do not overflow, and long sums of
        float32 stay accurate.

        Parameters
        ----------
        axis
        dtype : dtype, optional
            The floating-point type of the result. By default, the type that NumPy would give.
        out : None
            It is here for NumPy's signature. A lazy result cannot fill an array.
        keepdims

        Returns
        -------
        Data
            The lazy sums.

        Other Parameters
        ----------------
        dim

        Examples
        --------
        >>> dp.from_array([[0, 1, 2], [3, 4, 5]], dims=["y", "x"]).sum("x").compute()
        array([ 3, 12])
        """
        return reducing.fold(self, folds.total, axis, keepdims, out, dtype=dtype)

    @step
    def mean(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        keepdims: bool = False,
    ) -> Data:
        """Compute the mean along some axes.

        Masked elements and NaN are left out.

        Parameters
        ----------
        axis
        dtype : dtype, optional
            The floating-point type of the result. By default, the type that NumPy would give.
        out : None
            It is here for NumPy's signature. A lazy result cannot fill an array.
        keepdims

        Returns
        -------
        Data
            The lazy means.

        Other Parameters
        ----------------
        dim

        Examples
        --------
        >>> dp.from_array([[0, 1, 2], [3, 4, 5]], dims=["y", "x"]).mean("x").compute()
        array([1., 4.])
        """
        return reducing.fold(self, folds.mean, axis, keepdims, out, dtype=dtype)

    @step
    def std(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> Data:
        """Compute the standard deviation along some axes.

        Masked elements and NaN are left out. The data is read twice, so that a large mean costs no
        digits.

        Parameters
        ----------
        axis
        dtype : dtype, optional
            The floating-point type of the result. By default, the type that NumPy would give.
        out : None
            It is here for NumPy's signature. A lazy result cannot fill an array.
        ddof : float, default 0
            The sum of squares is divided by the number of values less `ddof`.
        keepdims

        Returns
        -------
        Data
            The lazy standard deviations.

        Other Parameters
        ----------------
        dim

        Examples
        --------
        >>> dp.from_array([[0, 1, 2], [3, 4, 5]], dims=["y", "x"]).std("x", ddof=1).compute()
        array([1., 1.])
        """
        return reducing.fold(self, folds.std, axis, keepdims, out, dtype=dtype, ddof=ddof)

    @step
    def min(self, axis: Axes = None, out: None = None, keepdims: bool = False) -> Data:
        """Compute the least value along some axes.

        Masked elements and NaN are left out.

        Parameters
        ----------
        axis
        out : None
            It is here for NumPy's signature. A lazy result cannot fill an array.
        keepdims

        Returns
        -------
        Data
            The lazy minima.

        Other Parameters
        ----------------
        dim

        Examples
        --------
        >>> dp.from_array([[0, 1, 2], [3, 4, 5]], dims=["y", "x"]).min("x").compute()
        array([0, 3])
        """
        return reducing.fold(self, folds.extreme, axis, keepdims, out, is_least=True)

    @step
    def max(self, axis: Axes = None, out: None = None, keepdims: bool = False) -> Data:
        """Compute the greatest value along some axes.

        Masked elements and NaN are left out.

        Parameters
        ----------
        axis
        out : None
            It is here for NumPy's signature. A lazy result cannot fill an array.
        keepdims

        Returns
        -------
        Data
            The lazy maxima.

        Other Parameters
        ----------------
        dim

        Examples
        --------
        >>> dp.from_array([[0, 1, 2], [3, 4, 5]], dims=["y", "x"]).max("x").compute()
        array([2, 5])
        """
        return reducing.fold(self, folds.extreme, axis, keepdims, out, is_least=False)

    @step
    def argmin(self, axis: Axes = None, out: None = None, *, keepdims: bool = False) -> Data:
        """Find the first position of the least value along some axes.

        Masked elements and NaN are left out. Over several axes, positions count in C order, as in a
        flattened array.

        Parameters
        ----------
        axis
        out : None
            It is here for NumPy's signature. A lazy result cannot fill an array.
        keepdims

        Returns
        -------
        Data
            The lazy positions, as integers.

        Other Parameters
        ----------------
        dim

        Examples
        --------
        >>> dp.from_array([[0, 1, 2], [3, 4, 5]], dims=["y", "x"]).argmin("x").compute()
        array([0, 0])
        """
        places = reducing.fold(self, folds.place_of_extreme, axis, keepdims, out, is_least=True)
        return replace(places, attrs=self._unitless_attrs())

    @step
    def argmax(self, axis: Axes = None, out: None = None, *, keepdims: bool = False) -> Data:
        """Find the first position of the greatest value along some axes.

        Masked elements and NaN are left out. Over several axes, positions count in C order, as in a
        flattened array.

        Parameters
        ----------
        axis
        out : None
            It is here for NumPy's signature. A lazy result cannot fill an array.
        keepdims

        Returns
        -------
        Data
            The lazy positions, as integers.

        Other Parameters
        ----------------
        dim

        Examples
        --------
        >>> dp.from_array([[0, 1, 2], [3, 4, 5]], dims=["y", "x"]).argmax("x").compute()
        array([2, 2])
        """
        places = reducing.fold(self, folds.place_of_extreme, axis, keepdims, out, is_least=False)
        return replace(places, attrs=self._unitless_attrs())

    @step
    def any(self, axis: Axes = None, out: None = None, keepdims: bool = False) -> Data:
        """Test whether any value along some axes is not zero.

        Masked elements and NaN are left out.

        Parameters
        ----------
        axis
        out : None
            It is here for NumPy's signature. A lazy result cannot fill an array.
        keepdims

        Returns
        -------
        Data
            The lazy answers, as booleans.

        Other Parameters
        ----------------
        dim

        Examples
        --------
        >>> dp.from_array([[0, 1, 2], [3, 4, 5]], dims=["y", "x"]).any("x").compute()
        array([ True,  True])
        """
        answers = reducing.fold(self, folds.any_of, axis, keepdims, out)
        return replace(answers, attrs=self._unitless_attrs())

    @step
    def all(self, axis: Axes = None, out: None = None, keepdims: bool = False) -> Data:
        """Test whether all values along some axes are not zero.

        Masked elements and NaN are left out.

        Parameters
        ----------
        axis
        out : None
            It is here for NumPy's signature. A lazy result cannot fill an array.
        keepdims

        Returns
        -------
        Data
            The lazy answers, as booleans.

        Other Parameters
        ----------------
        dim

        Examples
        --------
        >>> dp.from_array([[0, 1, 2], [3, 4, 5]], dims=["y", "x"]).all("x").compute()
        array([False,  True])
        """
        answers = reducing.fold(self, folds.all_of, axis, keepdims, out)
        return replace(answers, attrs=self._unitless_attrs())

    @documented
    def median(
        self, axis: Axes = None, *, keepdims: bool = False, backend: str = "auto", dim: Axes = None
    ) -> Data:
        """Compute the exact median along some axes, as the function `median` does.

        Parameters
        ----------
        axis
        keepdims
        backend
        dim

        Returns
        -------
        Data
            The lazy medians. Masked elements are left out, and NaN makes a result NaN.

        Examples
        --------
        >>> dp.from_array([[1, 2, 9], [4, 5, 6]], dims=["y", "x"]).median("x").compute()
        array([2., 5.])
        """
        named: dict[str, Any] = {} if dim is None else {"dim": dim}
        return percentiles.median(self, axis=axis, keepdims=keepdims, backend=backend, **named)

    @documented
    def percentile(
        self,
        q: ArrayLike,
        axis: Axes = None,
        *,
        method: str = "linear",
        keepdims: bool = False,
        backend: str = "auto",
        dim: Axes = None,
    ) -> Data:
        """Compute exact percentiles along some axes, as the function `percentile` does.

        Parameters
        ----------
        q : float or array_like of float
            The percentiles to compute, from 0 to 100.
        axis
        method
        keepdims
        backend
        dim

        Returns
        -------
        Data
            The lazy results. A sequence of `q` adds a first axis, named "percentile". Masked
            elements are left out, and NaN makes a result NaN.

        Examples
        --------
        >>> dp.from_array(np.arange(101)).percentile([1, 99]).compute()
        array([ 1., 99.])
        """
        named: dict[str, Any] = {} if dim is None else {"dim": dim}
        options: dict[str, Any] = {"method": method, "keepdims": keepdims, "backend": backend}
        return percentiles.percentile(self, q, axis=axis, **options, **named)

    def to_xarray(self) -> xarray.DataArray:
        """Convert to a lazy `xarray.DataArray`.

        Returns
        -------
        xarray.DataArray
            It holds a Dask array, and has the name, axes, coordinates and attributes of the data.
            Masked elements are NaN, so masked integers become floats.

        Examples
        --------
        >>> dp.from_array(np.zeros((2, 3)), dims=["y", "x"]).to_xarray().dims
        ('y', 'x')
        """
        return as_data_array(self, self._without_mask().array)

    def __len__(self) -> int:
        if not self.ndim:
            raise ArgumentTypeError("data without axes has no length")
        return self.shape[0]

    def __bool__(self) -> bool:
        raise ArgumentError(
            "lazy data is neither true nor false; use its compute(), and then any() or all()"
        )

    def __repr__(self) -> str:
        name = f"{self.name} " if self.name else ""
        return printable(f"<Data {name}({self._axes_as_text()}) {self.dtype}>")

    def _summary(self) -> Summary:
        coords = (
            f"{name} ({', '.join(filter(None, [place_of(coord), units_of(coord)]))})"
            for name, coord in self._coords.items()
        )
        patterns = (f"{name} ({', '.join(map(str, p.core))})" for name, p in self._patterns.items())
        rows = {
            "axes": self._axes_as_text() or "none",
            "dtype": self.dtype,
            "size": format_bytes(self._source.nbytes),
            "coordinates": "\n".join(coords) or "none",
            "patterns": "\n".join(patterns) or "none",
        }
        rows |= {"units": self.attrs["units"]} if self.attrs.get("units") else {}
        rows |= {"mask": "yes"} if self._mask_source else {}
        return Summary(f"Data {self.name or ''}".strip(), rows)

    def _axes_as_text(self) -> str:
        return ", ".join(f"{dim}: {size}" for dim, size in self._sizes.items())


@step(name="select")
def _select(data: Data, index: Any) -> Data:
    """Select by positions, as `data[...]` does. A slice is written as a text, such as "0:60"."""
    picks = selecting.by_index(data, selecting.from_text(index))
    return data._selected(picks)._noting(index=selecting.as_text(picks))


@step(name="mask")
def _mask(data: Data) -> Data:
    """True where an element is left out."""
    nothing = Memory(np.broadcast_to(False, data.shape))
    return data._with(Masked(data._mask_source or nothing), attrs={})


def from_array(
    array: ArrayLike | Data | Frames[Data],
    *,
    dims: Sequence[str] | None = None,
    patterns: Mapping[str, Pattern] | None = None,
    coords: Mapping[str, Any] | None = None,
    attrs: Mapping[str, Any] | None = None,
) -> Data:
    """Wrap an array as `Data`, without reading or copying it.

    Parameters
    ----------
    array : array_like
        A NumPy, Dask, xarray, h5py or Zarr array. Its mask and its labels are kept.
    dims : sequence of str, optional
        A name for each axis. By default, the array's own names, or else "dim_0", "dim_1" and so on.
    patterns : dict of str to Pattern, optional
        Patterns to add to the standard ones, or to take their place.
    coords : dict, optional
        Coordinates, by name. The name of an axis takes that axis's values. Any other name takes a
        single value, a `DataArray`, or as in xarray a tuple of axis names, values and, if wanted,
        attributes.
    attrs : dict, optional
        Metadata to add, such as ``{"units": "counts"}``.

    Returns
    -------
    Data
        The array with its labels.

    Examples
    --------
    >>> dp.from_array(np.zeros((2, 3)), dims=["time", "x"], coords={"time": [0.0, 0.5]})
    <Data (time: 2, x: 3) float64>
    """
    data = as_data(array)
    if dims is not None:
        data = renamed(data, dims)
    found = {name: _given_coordinate(name, given, data) for name, given in (coords or {}).items()}
    return replace(
        data,
        _coords=data._coords | found,
        _patterns={**data._patterns, **(patterns or {})},
        attrs={**data.attrs, **(attrs or {})},
    )


def _given_coordinate(name: str, given: Any, data: Data) -> xarray.Variable:
    import xarray

    if isinstance(given, xarray.DataArray | xarray.Variable):
        return coordinate_like(given if isinstance(given, xarray.Variable) else given.variable)
    names = np.ravel(given[0]).tolist() if isinstance(given, tuple) and len(given) in (2, 3) else []
    if names and set(names) <= set(data.dims):
        dims, values, attrs = names, np.array(given[1]), given[2] if len(given) == 3 else {}
    else:
        values, attrs = np.array(given), {}
        dims = [name] if values.ndim or name in data.dims else []
    if values.ndim != len(dims):
        raise ArgumentError(f"coordinate {name!r} has shape {values.shape}, but the axes {dims}")
    coord = coordinate(dims, values)
    coord.attrs = attrs
    return coord


def as_data(a: Any, *, copy: bool = False) -> Data:
    """Whatever holds an array, as `Data`. With `copy`, one in memory may change afterwards."""
    found = labelled(a, copy=copy)
    if isinstance(found, Data):
        return found
    return Data(*(getattr(found, field.name) for field in fields(Labelled)))


def renamed(data: Data, dims: Sequence[str]) -> Data:
    """`data` as if it had come with these axis names."""
    dims = (dims,) if isinstance(dims, str) and data.ndim == 1 else tuple(dims)
    if len(dims) != data.ndim:
        raise ArgumentError(f"shape {data.shape} needs {data.ndim} distinct axis names, not {dims}")
    return reshaping.rename(data, dict(zip(data.dims, dims, strict=True)))


def concat(parts: Sequence[ArrayLike | Data], dim: AxisName) -> Data:
    """Join arrays end to end along an axis, or stack them along a new one.

    Parameters
    ----------
    parts : sequence of Data or array_like
        The arrays. They must agree in their other axes, in the coordinates of those, and in units.
    dim : int or str
        The axis along which to join. A name that the arrays do not have makes a new first axis.

    Returns
    -------
    Data
        The lazy result, with the coordinates joined too.

    Examples
    --------
    >>> image = dp.from_array(np.zeros((2, 3)), dims=["y", "x"])
    >>> dp.concat([image, image], "y").shape, dp.concat([image, image], "time").shape
    ((4, 3), (2, 2, 3))
    """
    if not isinstance(parts, Sequence) or not parts:
        raise ArgumentTypeError("concat takes a list of the data to join, and then an axis")
    first, *others = map(as_data, parts)
    return _concat(first, others, dim)


@step(name="concat")
def _concat(data: Data, others: Sequence[Any], dim: AxisName) -> Data:
    """Join the data and some others end to end along an axis. A new name stacks them."""
    name = dim if isinstance(dim, str) else data.dims[axes_of(data, dim)[0]]
    return reshaping.concat(data, [data, *map(as_data, others)], name)
