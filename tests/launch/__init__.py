"""Tests of cudrv/launch that need no driver."""
