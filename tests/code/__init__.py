"""Tests of cudrv.code."""
