"""The drafter, its loss and the kernels under them."""
