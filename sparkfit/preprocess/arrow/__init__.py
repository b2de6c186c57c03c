"""The back end whose kernels are numpy's and numba's."""
