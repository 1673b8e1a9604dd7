"""The OpenCL backend. Its kernels are in `kernels/`; only `options` loads without pyopencl."""
