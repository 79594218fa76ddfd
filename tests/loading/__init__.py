"""Tests of load planning, with no driver."""
