"""Counts as blocks of rows, and the machinery that runs kernels over them."""
