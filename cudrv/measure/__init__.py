"""Timing kernels, and comparing their variants. Built on the public API alone."""
