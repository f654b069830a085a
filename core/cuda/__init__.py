"""The CUDA back end: kernels compiled at run time and launched through CuPy."""
