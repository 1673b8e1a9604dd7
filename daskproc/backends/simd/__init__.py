"""The Numba backend: serial, `nogil` kernels over a thin vector layer."""
