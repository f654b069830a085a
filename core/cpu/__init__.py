"""The CPU back end: vector kernels in Numba, replayed by a team of threads."""
