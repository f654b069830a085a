"""The kernels. Each call does one chunk of one job."""
