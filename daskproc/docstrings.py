"""The entries of the parameters that several public functions share, each written once.

A docstring lists such a parameter by its name alone, and `documented` puts the entry in its place.
`step` does that for the built-in steps, and `docs/shared_parameters.py` does it for the manual.
"""

import inspect
import itertools
import re
from typing import TypeVar

T = TypeVar("T")

_SHARED = """
a : array_like or Data
    The numbers, in any amount: `Data`, a NumPy or Dask array, or a `DataArray` or `Dataset` of
    xarray. Complex numbers count by their amplitude.
axis : int, str or a sequence of them, optional
    The axes to reduce, by number or, if the array has names for them, by name. By default, all.
dim : int, str or a sequence of them, optional
    Another name for `axis`, as in xarray. Give only one of the two.
keepdims : bool, default False
    Keep each reduced axis with length 1, so that the result broadcasts against the input.
where : array_like of bool or Data, optional
    Only the elements at which this is True are used. It is broadcast against the array, and if it
    is lazy, so is the result. By default, all elements are used that are not masked.
backend : {"auto", "numba", "opencl"}, default "auto"
    The code that ranks the values. All give the same result. "auto" uses NumPy for under a million
    values, and compiled kernels for more. A back end that you name either runs or raises an error.
method : str, default "linear"
    How to estimate a percentile that falls between two elements: any of the 13 methods of
    `numpy.percentile`, such as "lower", "nearest", "inverted_cdf" or "median_unbiased".
weights : array_like, optional
    The weight of each element, with the shape of `a` or of its `axis`. As in NumPy, weights need
    ``method="inverted_cdf"``. By default, all elements count equally.
out : numpy.ndarray, optional
    An array of the result's shape, which is filled and returned. A lazy result is computed for it.
overwrite_input : bool, default False
    It has no effect, as the input is never changed. It lets calls written for NumPy work.
size : int, sequence of int or dict
    The window's length, in elements: one for all axes, one for each axis, or a dict for some of
    them, such as ``{"y": 5, "x": 5}``. A window may have up to 2**26 elements.
mode : {"reflect", "mirror", "nearest", "wrap", "constant"}, default "reflect"
    How the array is continued beyond its ends, as in `scipy.ndimage`.
cval : float, default 0
    The value beyond the ends if `mode` is "constant". With NaN, those positions are left out.
sweep : dict of str to list, optional
    Values to try for some arguments, such as ``{"size": [3, 5]}``. The results lie along a new last
    axis for each argument, which is named like ``size_params`` and has the values as coordinate.
storage_options : dict, optional
    For a URL, the options of its fsspec file system, such as an object store's ``endpoint_url`` and
    keys, or the ``headers`` for a web server. They reach no output, message or history.
overwrite : bool, default False
    Replace an earlier output of daskproc. Inputs and other programs' files are never replaced.
resume : bool, default False
    Keep the finished chunks if the job is stopped, so that the same call can go on from them. An
    output that this very job has finished is left as it is.
compute : bool, default True
    Run the job now. With False nothing is written yet, and the result is a `Job`, which has a
    `plan` to look at and a `compute` method.
index_fields : sequence of str, optional
    The scalar fields, at most 100, that MindSpore can look up in a MindRecord dataset. By default,
    those that hold integers or strings.
header_size : int, optional
    The size of a MindRecord shard's header, in bytes: a multiple of 4 from 16 KiB to 128 MiB. By
    default it is chosen to fit the records.
page_size : int, optional
    The size of a MindRecord page, in bytes: a multiple of 4 from 32 KiB to 256 MiB. A record must
    fit into one page. By default it is chosen to fit the records.
widen : bool, default False
    Store arrays of a type that MindRecord lacks, such as uint16, as a wider type that MindSpore
    reads as numbers. Otherwise MindSpore sees bytes. daskproc reads both as the original type.
fields : str or sequence of str, optional
    The names of the fields to read. By default, all.
n_rows : int
    The number of rows in the dataset.
epoch : int, default 0
    The number of the pass over the data, from 0. Random samplers draw afresh in each epoch.
start : int, default 0
    How many rows to skip at the start of the epoch, such as those that a stopped run has used.
drop_last : bool, default False
    Leave out the last batch if it is short.
num_samples : int, optional
    The most ids in an epoch. When drawing with replacement it is the number of draws, and may
    exceed the number of rows. By default, or with 0, there is no limit.
child : Sampler, sequence of int or callable, optional
    A sampler that runs first. This one then picks from the child's ids as if they were the whole
    dataset. A list stands for a `Subset`, and a function for a `Custom`.
seed : int, default 0
    Chooses the random order, from 0 to 2**64 - 1. A seed gives the same ids on every machine.
capped : bool, default False
    With replacement, draw no more ids than there are rows, as MindSpore does.
"""
_ENTRIES = {entry.partition(" : ")[0]: entry for entry in re.split(r"\n(?=\w)", _SHARED.strip())}


def with_shared_entries(docstring: str) -> str:
    """Return the docstring with the full entry for each parameter that it lists by name alone."""
    lines, section = [], ""
    for line, next_line in itertools.pairwise([*inspect.cleandoc(docstring).splitlines(), ""]):
        if next_line.startswith("---"):
            section = line
        lines.append(_ENTRIES.get(line, line) if section.endswith("Parameters") else line)
    return "\n".join(lines)


def documented(function_or_class: T) -> T:
    """Fill in the shared parameters of a docstring, so that `help` shows them."""
    if function_or_class.__doc__:  # `python -OO` drops docstrings
        function_or_class.__doc__ = with_shared_entries(function_or_class.__doc__)
    return function_or_class
