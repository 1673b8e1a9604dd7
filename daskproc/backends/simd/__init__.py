"""The Numba backend: serial kernels over a thin vector layer. Only `translation` imports Numba."""
