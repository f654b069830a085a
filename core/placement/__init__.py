"""Which device holds what. Pure functions, free of Numba and CuPy."""
