"""A value that goes from thread to thread counts as used exactly when it reaches the result."""

import random
from collections import Counter

from cudrv import LaunchConfig
from tests.ptx.samples import by_hand
from tests.ptx.trial import address_of, inputs_of

THREADS = range(64)
START = """ld.param.u64 d0, [out]; ld.param.u64 d1, [x]; mov.u32 r0, %tid.x; mov.u32 r9, %ctaid.x;
    mad.lo.u32 r9, r9, 64, r0; mad.wide.u32 d0, r9, 4, d0; mad.wide.u32 d1, r9, 4, d1;
    ld.global.f32 r1, [d1]; mov.u32 r8, tile;"""


def shuffle(rng, held, _):
    """Each step returns its PTX, and whose loads each thread receives."""
    mode, width = rng.choice(["up", "down", "bfly", "idx"]), rng.choice([8, 32])
    by, received = rng.randrange(width), []
    for own in THREADS:
        other = {"up": own - by, "down": own + by, "bfly": own ^ by, "idx": own - own % width + by}
        received.append(held[other[mode] if other[mode] // width == own // width else own])
    last = (32 - width) << 8 | 31 * (mode != "up")
    return f"shfl.sync.{mode}.b32 r2, r1, {by}, {last}, -1;", received


def exchange(rng, held, tile):
    flip, count, factor, step = rng.randrange(64), rng.choice([40, 64]), *rng.sample(range(6), 2)
    tile.update({own ^ flip: held[own] for own in THREADS[:count]})
    text = f"""xor.b32 r3, r0, {flip}; mad.lo.u32 r3, r3, 4, r8; setp.lt.u32 p0, r0, {count};
        @p0 st.shared.f32 [r3], r1; bar.sync 0; mad.lo.u32 r3, r0, {factor}, {step};
        and.b32 r3, r3, 63; mad.lo.u32 r3, r3, 4, r8; ld.shared.f32 r2, [r3]; bar.sync 0;"""
    return text, [tile.get((own * factor + step) % 64, set()) for own in THREADS]


def test_random_exchanges(kernels=80):
    verdicts = Counter()
    for rng in map(random.Random, range(kernels)):
        body, held, tile = START, [{own} for own in THREADS], {}
        for _ in range(rng.randint(1, 4)):
            text, received = rng.choice([shuffle, exchange])(rng, held, tile)
            adds = rng.random() < 0.4
            body += text + ("add.f32 r1, r1, r2;" if adds else "mov.f32 r1, r2;")
            held = [new | old if adds else new for new, old in zip(received, held, strict=True)]
        body += "st.global.f32 [d0], r1;"
        kernel = by_hand(".u64 out, .u64 x", body, ".shared .align 4 .b8 tile[256];")
        footprints, args = kernel._code.footprints, [address_of(0), address_of(1)]
        for touch in footprints.touches(inputs_of(footprints, LaunchConfig(1, 64), args)):
            if touch.origin == (1, 0):
                assert touch.is_used() == (touch.thread[0] in set().union(*held)), body
                verdicts[touch.is_used()] += 1
    assert min(verdicts[True], verdicts[False]) > kernels / 8
