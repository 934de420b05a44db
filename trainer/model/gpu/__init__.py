"""Triton kernels. Import them only where there is a GPU."""
