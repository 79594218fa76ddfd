"""What works on other libraries' objects, and would silently do nothing on cudrv's, raises."""

import dataclasses
import enum
import operator
import weakref

import numpy as np
import pytest

import cudrv
from tests.stress.operations import PTX, ViaDlpack, ViaInterface, World

READ_FIRST = r"\.item\(\) or \.numpy\(\)"


def test_an_array_has_no_truth_value(stream):
    for shape in ((), 0, 1, 4):
        with pytest.raises(TypeError, match=READ_FIRST):
            bool(stream.alloc(shape, "int32"))


@pytest.mark.parametrize("compare", [operator.eq, operator.ne, operator.lt, operator.ge])
def test_an_array_is_not_compared_with_values(stream, compare):
    x = stream.alloc_zeros(4, "float32")
    for other in (1, 1.0, True, 1j, [0.0], (0,), x[:], ViaDlpack(x), ViaInterface(x)):
        for sides in ((x[0], other), (other, x[0])):
            with pytest.raises(TypeError, match=READ_FIRST):
                compare(*sides)
    for other in (np.float32(1), np.True_, np.zeros(4)):
        for sides in ((x, other), (other, x)):
            with pytest.raises(TypeError, match=r"\.numpy\(\)"):
                compare(*sides)


def test_an_array_equals_itself_and_hashes_by_identity(stream):
    x, y = stream.alloc(4, "int32"), stream.alloc(4, "int32")
    assert operator.eq(x, x) and not operator.ne(x, x) and x not in (None, "x", (), ["x"])
    assert {x: 1, y: 2}[y] == 2 and x not in weakref.WeakSet([y])


def test_no_public_object_takes_an_unknown_attribute(ctx):
    world, code = World(), cudrv.DeviceCode(PTX)
    with_dicts = [code, code.check("sm_90")]
    for each in [*vars(world).values(), cudrv.strided(world.x), *with_dicts]:
        with pytest.raises(AttributeError):
            each.unknown = 1
    for kind in (getattr(cudrv, name) for name in cudrv.__all__):
        if isinstance(kind, type) and not issubclass(kind, BaseException | enum.Enum | dict):
            is_frozen = dataclasses.is_dataclass(kind) and kind.__dataclass_params__.frozen
            assert is_frozen or not kind.__dictoffset__ or kind in map(type, with_dicts), kind
    with pytest.raises(AttributeError, match="set_attribute"):
        world.step.preferred_shared_memory_carveout = 50


def test_a_users_subclass_takes_any(ctx):
    for base, argument in ((cudrv.Context, 0), (cudrv.DeviceCode, PTX)):
        mine = type("Mine", (base,), {})(argument)
        assert not hasattr(mine, "zeros")
        mine.unknown, mine.zeros = 1, 2
        assert (mine.unknown, mine.zeros) == (1, 2)
