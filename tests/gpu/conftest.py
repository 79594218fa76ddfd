"""Fixtures that the GPU tests share."""

import pytest

from tests.support.graph_kernels import load_steps


@pytest.fixture
def steps(ctx):
    return load_steps(ctx)
