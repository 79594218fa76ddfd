"""Kernels whose last bits depend on which products the assembler fuses with their sums."""

import random

import numpy as np

from tests.ptx.samples import module
from tests.support import overruns

NAMES = ["f16", "f16x2", "bf16", "bf16x2", "f32", "f64"]


def compiled():
    return overruns.compiled("fused")


def numbers(name):
    """Enough of them for any of the kernels."""
    values = np.random.default_rng(0).uniform(-2, 2, 1 << 16)
    if name.startswith("bf16"):
        return (values.astype("float32").view("uint32") >> 16).astype("uint16")
    return values.astype({"f16": "float16", "f64": "float64"}.get(name[:3], "float32"))


def random_sums(seed, count):
    """The PTX of `count` sums of recent products, their negations and loads, for 256 threads."""
    rng, registers, products = random.Random(seed), (f"r{i}" for i in range(1, 999)), []
    lines = [
        "ld.param.u64 d0, [out]; ld.param.u64 d1, [x]; mov.u32 r0, %tid.x;",
        "mad.wide.u32 d0, r0, 4, d0; mad.wide.u32 d1, r0, 4, d1;",
    ]

    def made(op, *operands):
        lines.append(f"{op}.f32 {(result := next(registers))}, {', '.join(operands)};")
        return result

    def loaded():
        return made("ld.global", f"[d1+{256 * len(lines)}]")

    for row in range(count):
        if is_new := not products or rng.random() < 0.6:
            products.append(made("mul", loaded(), loaded()))
        first = products[-1] if is_new else rng.choice(products[-3:])
        others = [each for each in products[-3:] if each != first]
        second = rng.choice(others) if others and rng.random() < 0.5 else loaded()
        terms = rng.sample([made("neg", first) if rng.random() < 0.3 else first, second], 2)
        total = made(rng.choice(["add", "sub"]), *terms)
        lines.append(f"st.global.f32 [d0+{1024 * row}], {total};")
    return module(".u64 out, .u64 x", "\n".join(lines))
