"""Tests that run in-process against the recording driver."""
