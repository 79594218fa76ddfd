"""A short soak on the recording driver, which counts handles exactly."""

import pytest

from tests.stress.operations import World
from tests.stress.rig import isolated
from tests.stress.soak import COUNTS, Soak, soak


@isolated
def test_every_kind_stays_flat(rig):
    for kind, count in COUNTS.items():
        soak(rig, kind, count // 200)


@isolated
def test_a_leak_is_noticed(rig):
    kept = []
    Soak.event = lambda self, number: kept.append(World())
    with pytest.raises(AssertionError, match=r"pool bytes.*handles"):
        soak(rig, "event", 10)
