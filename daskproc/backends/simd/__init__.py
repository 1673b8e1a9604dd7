"""The Numba backend: serial, `nogil` kernels over a thin vector layer."""

# In each module here, the first import from Numba names the package itself (`from numba import`).
# Two threads that enter it by different submodules at once find it half initialised.
