"""Tests of the parts of timing that need no GPU."""
