"""A short soak on the recording driver, which counts handles exactly."""

import re
import sys

import numpy as np
import pytest

import cudrv
from tests.stress.operations import World
from tests.stress.patterns import MIB, STEPS, follow_pattern
from tests.stress.rig import isolated
from tests.stress.soak import COUNTS, Soak, soak


@isolated
def test_every_kind_stays_flat(rig):
    for kind, count in COUNTS.items():
        soak(rig, kind, count // 200)


@isolated
def test_pinning_ever_new_ranges_leaves_nothing_behind(rig):
    rows, blocks = np.zeros((2, 500, 1024), "int32"), []
    for half in rows:
        for row in half:
            rig.ctx.pin(row).close()
        rig.settle()
        blocks.append(sys.getallocatedblocks())
    assert blocks[1] - blocks[0] < 250


@isolated
def test_a_leak_is_noticed(rig):
    kept = []
    Soak.event = lambda self, number: kept.append(World())
    with pytest.raises(AssertionError, match=r"pool bytes.*handles"):
        soak(rig, "event", 10)


@pytest.mark.parametrize("name", STEPS)
@isolated
def test_the_pool_follows_what_is_in_use(rig, name):
    follow_pattern(rig, name, STEPS[name] // 100)


@isolated
def test_a_failed_allocation_gives_everything_back(rig):
    stream = rig.ctx.new_stream()
    stream.alloc(64 * MIB, "uint8")
    with pytest.raises(cudrv.OutOfMemoryError) as caught:
        stream.alloc(rig.ctx.total_mem + 1024 * MIB, "uint8")
    assert rig.pool_bytes_reserved() == 0
    free = re.search(r"and ([\d,]+) of its", str(caught.value))[1]
    assert int(free.replace(",", "")) > rig.ctx.total_mem / 2
