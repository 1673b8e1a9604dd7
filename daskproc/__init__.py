"""Frames, exact percentiles and training records for arrays larger than memory, on Dask."""

import lazy_loader as _lazy_loader

# `__init__.pyi` lists the public names. They load on first use, so that importing the package, and
# `daskproc --help`, wait for neither NumPy nor Dask.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
