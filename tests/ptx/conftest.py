"""In these tests, only a limit on the work may make an analysis give up."""

import pytest

from cudrv._code.ptx import giving_up
from cudrv._code.ptx.values import TooComplex


@pytest.fixture(autouse=True)
def _strict(monkeypatch):
    monkeypatch.setattr(giving_up, "ERRORS", (TooComplex,))
