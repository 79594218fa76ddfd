"""Holds what cudrv claims of a launch against what the judge saw its threads do."""

from collections import Counter
from contextlib import suppress

import numpy as np

from cudrv import DeviceCode
from cudrv._code.ptx.program import HIGHEST, LOWEST
from tests.ptx import judge


def address_of(index):
    """Return where the array for a parameter is. No 32-bit index reaches from one to the next."""
    return (index + 1) << 48


def inputs_of(footprints, config, args):
    inputs = [
        judge.signed(args[i] >> 8 * at, 8 * size) for i, at, size in footprints.program.inputs
    ]
    return [*config.grid_dim, *config.block_dim, config.shared_mem_bytes, *inputs]


def hull(spans):
    spans = list(spans)
    return range(min(a for a, _ in spans), max(b for _, b in spans)) if spans else None


def judged(kernel, config, args, accesses=judge.accesses):
    """Check each witness, and return the claimed and the real range of each parameter.

    A pointer in `args` is its `address_of`, or 0. The last range is that of shared memory.
    """
    text, footprints = kernel._code.ptx.text, kernel._code.footprints
    seen = accesses(text, kernel.name, config, args)
    bases = judge.parse(text, kernel.name)[3]
    made = {(a.address + i, a.is_write, a.block, a.thread) for a in seen for i in range(a.size)}
    values = inputs_of(footprints, config, args)
    touches = footprints.touches(values)
    for touch in touches:
        is_shared = isinstance(touch.origin, str)
        base = bases[touch.origin] if is_shared else args[touch.origin[0]]
        for offset in (touch.start, touch.stop - 1):
            address = (base + offset) % 2 ** (32 if is_shared else 64)
            key = address, touch.is_write, touch.block, touch.thread
            assert key in made or (address % 2**32, *key[1:]) in made, (
                kernel.name,
                config,
                args,
                text[touch.instruction.start : touch.instruction.end],
            )
    _check_outputs(footprints, values, touches)

    real = [
        hull(
            (a.address - base, a.address - base + a.size)
            for a in seen
            if abs(a.address - base) < 2**47
        )
        if base == address_of(index)
        else None
        for index, base in enumerate(args)
    ]
    claimed = [
        hull((t.start, t.stop) for t in touches if t.origin == (i, 0) and t.is_used())
        for i in range(len(args))
    ]
    public = kernel.footprint(config, *(np.float32(a) if type(a) is float else a for a in args))
    assert list(public.params) == claimed
    return claimed, real


def _check_outputs(footprints, values, touches):
    """The quick test of a launch must fail exactly when the slow one finds a witness."""
    shared, *outputs = footprints.program.run(values)
    assert shared == max((each.shared_mem_bytes for each in touches), default=0)
    for number, pointer in enumerate(footprints.pointers):
        own, expected = [each for each in touches if each.origin == pointer], []
        for is_write in (True, False):
            some = [each for each in own if each.is_write == is_write]
            expected.append(min((each.used_start for each in some), default=HIGHEST))
            expected.append(max((each.used_stop for each in some), default=LOWEST))
        *spans, clear, set_ = outputs[6 * number : 6 * number + 6]
        assert spans == expected
        for value in range(32):
            is_aligned = all((value + each.address) % each.alignment == 0 for each in own)
            assert is_aligned == (not value & clear and not ~value & set_)


def tally(text, launches, accesses):
    """Judge every kernel of a module on some launches, and count how much was claimed."""
    counts = Counter()
    for kernel in DeviceCode(text).kernels:
        for config, args in launches() if kernel._code.footprints else ():
            with suppress(judge.TooLong):
                claimed, real = judged(kernel, config, args, accesses)
                pairs = zip(claimed, real, strict=True)
                counts.update("exact" if a == b else "less" if a else "none" for a, b in pairs if b)
    return counts
