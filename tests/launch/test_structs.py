"""Structs by field, and records held against a struct's layout."""

import contextlib
import ctypes
import re
import struct
import sys

import numpy as np
import pytest

import cudrv
from cudrv._code.cxx.definitions import parse_with_definitions
from tests.support import foreign
from tests.support.argument_kernels import WARP, job
from tests.support.launching import kernel_taking
from tests.support.random_structs import is_refused_here, random_struct

# These tests are about one argument, and pass null or a short array for the rest.
pytestmark = pytest.mark.usefixtures("any_lengths")

NUMPYS_IDEA = np.dtype(
    [("a", "i4"), ("b", "i4"), ("c", "i4"), ("v", "2f4"), ("w", "f8")], align=True
)


@pytest.fixture
def x(stream):
    return stream.alloc_zeros(8, "float32")


def job_bytes(out, source, n=8):
    return struct.pack("=QQh6x2f3bxi", out.ptr, source.ptr, -2, 2, 0.5, 1, 2, 3, n)


def test_a_dict_is_laid_out_as_cuda_does_with_zeros_for_padding(driver, typed, x):
    value, raw = job(x, x[4:]), job(x.ptr, x[4:], np.int32(8), flags=b"\1\2\3")
    for given in (value, dict(reversed(value.items())), raw):
        typed.run.launch(WARP, given)
    assert [launch.params for launch in driver.launches] == [(job_bytes(x, x[4:]),)] * 3


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"n": 2.5}, TypeError, "at job.n, expected an integer, got the float 2.5"),
        ({"n": 2**31}, OverflowError, "at job.n, expected an integer from"),
        ({"extra": 1}, TypeError, "job.extra is not a field of Job"),
        ({"inner": {"tag": 0}}, TypeError, "job.inner.scale is missing"),
        ({"inner": {"tag": 0, "scale": (1, "2")}}, TypeError, "at job.inner.scale[1], expected a"),
        ({"flags": (1, 2)}, TypeError, "at job.flags, expected 3 values, got a tuple of 2"),
        ({"flags": {0: 1, 1: 2, 2: 3}}, TypeError, "at job.flags, expected a tuple"),
        ({"inner": (0, (1, 2))}, TypeError, "at job.inner, expected a dict of its fields"),
        ({"in": np.zeros(8, "float32")}, TypeError, "at job.in, expected a device array"),
    ],
    ids=str,
)
def test_a_wrong_field_is_refused_by_its_path(driver, typed, x, changes, error, words):
    with pytest.raises(error, match=re.escape(words)):
        typed.run.launch(WARP, job(x, x) | changes)
    assert not driver.launches


def test_arrays_in_a_struct_are_checked_ordered_and_kept(driver, typed, stream, other, x):
    with pytest.raises(TypeError, match=r"job\.in, expected an array of float32, got one of int32"):
        typed.run.launch(WARP, job(x, x.view("int32")))
    source = stream.alloc_zeros(8, "float32")
    address = source.ptr
    with driver.hold(other):
        typed.run.launch(WARP, job(x, source), stream=other)
        del source
        assert stream.alloc(8, "float32").ptr != address
        assert stream.is_complete()
        stream.memset_zeros(x)
        assert not stream.is_complete()


def test_a_tensor_in_a_struct_chooses_the_stream(driver, ctx, typed, x):
    theirs, tensor = foreign.ForeignStream(ctx), foreign.Table(ctx)
    foreign.set_current_stream(theirs.handle)
    for _ in range(2):
        typed.run.launch(WARP, job(x, tensor))
    assert [launch.stream for launch in driver.launches] == [theirs.handle] * 2


def test_a_builder_and_a_graph_copy_the_dict(driver, typed, stream, x):
    value = job(x, x)
    builder = typed.run.launch_builder(stream).arg(value)
    with stream.capture() as graph:
        typed.run.launch(WARP, value)
    value["n"], value["flags"][0], value["inner"]["tag"] = 1, 0, 0
    driver.clear()
    builder.launch(WARP), graph.launch()
    graph.kernels[0].set_arg(0, job(x[2:], x, 5))
    graph.launch()
    expected = [job_bytes(x, x), job_bytes(x, x), job_bytes(x[2:], x, 5)]
    assert [launch.params[0] for launch in driver.launches] == expected
    x.close()
    with pytest.raises(ValueError, match=r"job\.out, expected an open array"):
        builder.launch(WARP)


def test_bit_fields_enums_and_unions(driver, typed):
    value = {"low": 5, "high": -3, "mode": 1, "f": 1.0}
    typed.odd.launch_builder().args(None, value).launch(WARP)
    # MSVC puts nothing else in the integer that holds bit-fields.
    layout = "=IB3xf" if sys.platform == "win32" else "=HBxf"
    assert driver.launches[0].params[1] == struct.pack(layout, 5 | (-3 & 511) << 3, 1, 1.0)
    for name, number in (("low", 8), ("high", 256), ("high", -257)):
        with pytest.raises(OverflowError, match=rf"odd\.{name}, expected an integer from"):
            typed.odd.launch(WARP, None, value | {name: number})
    with pytest.raises(TypeError, match="odd must give one member of the union of i, f"):
        typed.odd.launch(WARP, None, value | {"i": 1})


class Mislaid(ctypes.Structure):
    _fields_ = (("a", ctypes.c_int), ("v", ctypes.c_float * 2), ("rest", ctypes.c_char * 20))


def test_a_record_is_refused_only_where_a_field_differs(driver, typed, stream):
    one, many = typed.padded.params[1].dtype, typed.padded.params[2].element_dtype
    assert NUMPYS_IDEA.itemsize == one.itemsize == 32
    unrelated = np.dtype([("x", "u1", 32)])
    for _ in range(2):
        for dtype in (one, unrelated):  # The first is what the error advises.
            typed.padded.launch(WARP, None, np.zeros((), dtype), stream.alloc(2, dtype), (0, 1))
        typed.padded.launch(WARP, None, bytes(32), stream.alloc(33, "int8")[1:].view("V32"), [0, 1])
        for wrong in ((np.zeros((), NUMPYS_IDEA), None), (bytes(32), stream.alloc(2, NUMPYS_IDEA))):
            with pytest.raises(TypeError, match=r"has v at offset 12 with 8 bytes.*at offset 16"):
                typed.padded.launch(WARP, None, *wrong, (0, 1))
    with pytest.raises(TypeError, match="has v at offset 4"):
        typed.padded.launch(WARP, None, Mislaid(), None, (0, 1))
    assert one == many and len(driver.launches) == 6


@pytest.mark.parametrize(
    ("fields", "fits"),
    [
        ([("v", "f4", 2)], True),
        ([("v", "c8")], True),
        ([("x", "f4"), ("rest", "V4")], True),
        ([("p", [("x", "f4")], 2)], True),
        ([("v", "f8")], False),
        ([("v", "i8")], False),
        ([("v", "i4", 2)], False),
        ([("v", "f2", 4)], False),
        ([("x", "u2"), ("y", "f4"), ("z", "u2")], False),
    ],
)
def test_a_records_numbers_must_match_whatever_their_names(driver, ctx, stream, fields, fits):
    module = ctx.load_module(
        ".version 8.0\n.target sm_90\n.address_size 64\n"
        ".entry k(.param .align 4 .b8 one[8], .param .u64 many) { ret; }"
    )
    kernel = module.load_function("k", "struct P { float a, b; }; P one, P* many")
    record, pairs = np.zeros((), fields), stream.alloc(2, kernel.params[0].dtype)
    for call in (
        lambda: kernel.launch(WARP, record, None),
        lambda: kernel.launch(WARP, bytes(8), stream.alloc(2, fields)),
        lambda: stream.fill(pairs, record[()]),
    ):
        refused = pytest.raises(TypeError, match=r"the record has \w+ as \w+, but the")
        with contextlib.nullcontext() if fits else refused:
            call()
    assert len(driver.launches) == 2 * fits


def test_a_large_struct_is_checked_to_its_last_field(driver, ctx, stream):
    nested = "".join(f"struct S{depth + 1} {{ S{depth} a[16]; }};" for depth in range(5))
    wide = "".join(f"float f{index};" for index in range(3000))
    module = ctx.load_module(
        ".version 8.0\n.target sm_90\n.address_size 64\n.entry k(.param .u64 many) { ret; }"
    )
    signature = f"struct S0 {{ float x; }}; {nested} struct P {{ S5 deep; {wide} }}; P* many"
    kernel = module.load_function("k", signature)
    own = kernel.params[0].element_dtype
    kernel.launch(WARP, stream.alloc(1, own))
    with pytest.raises(TypeError, match="the record has last as int32, but the kernel has float"):
        kernel.launch(WARP, stream.alloc(1, [*own.descr[:-1], ("last", "i4")]))
    assert len(driver.launches) == 1


def test_a_ctypes_pointer_is_an_integer(ctx):
    class Pointer(ctypes.Structure):
        _fields_ = (("p", ctypes.c_void_p),)

    pairs = ctx.default_stream.alloc(1, "f4, f4")
    ctx.default_stream.fill(pairs.view([("address", "u8")]), Pointer(1))
    with pytest.raises(TypeError, match="the record has p as uint64, but the array has float32"):
        ctx.default_stream.fill(pairs, Pointer(1))


def test_an_integer_may_store_a_pair_of_halves(driver, ctx):
    module = ctx.load_module(
        ".version 8.0\n.target sm_90\n.address_size 64\n.entry k(.param .b8 one[8]) { ret; }"
    )
    kernel = module.load_function("k", "struct P { __half2 pair; short low, high; }; P one")
    kernel.launch(WARP, np.array((1, 2, 3), "u4, i2, u2"))
    assert driver.launches[0].params == (struct.pack("I2h", 1, 2, 3),)
    with pytest.raises(TypeError, match="as uint32, but the kernel has short there"):
        kernel.launch(WARP, np.array((1, 2), "u4, u4"))


def test_a_signature_defines_a_struct_with_a_tensor_map(driver, ctx, stream):
    module = ctx.load_module(
        ".version 8.0\n.target sm_90\n.address_size 64\n"
        ".entry k(.param .align 64 .b8 job[192], .param .align 4 .b8 size[12]) { ret; }"
    )
    kernel = module.load_function("k", "struct Job { int n; CUtensorMap map; }; Job job, dim3 size")
    tiles = cudrv.TensorMap(stream.alloc(64, "float32"), (16,))
    kernel.launch(WARP, {"n": 7, "map": tiles}, (1, 2, 3))
    expected = struct.pack("=i60x", 7) + bytes(tiles), struct.pack("3I", 1, 2, 3)
    assert driver.launches[0].params == expected


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.c_core
def test_c_packs_random_structs_as_python_does(driver, ctx, seed):
    sample = random_struct(seed, any_bases=True)
    if is_refused_here(sample):
        with pytest.raises(ValueError, match="only if it is the first base class"):
            parse_with_definitions(sample.signature)
        return
    size = parse_with_definitions(sample.signature)[0][0][0].size
    head = ".version 8.0\n.target sm_90\n.address_size 64\n"
    module = ctx.load_module(f"{head}.entry k(.param .b8 s[{size}], .param .u64 out) {{ ret; }}")
    kernel = module.load_function("k", sample.signature)
    kernel.launch(WARP, sample.value, None)
    assert driver.launches[0].params[0] == kernel._state.bind(0, sample.value, None)[0]


def test_a_dict_for_an_unknown_layout_says_how_to_make_it_known(ctx):
    with pytest.raises(TypeError, match="signature= does not define it"):
        kernel_taking(ctx, ".b64").launch(WARP, {"n": 1})


def test_cupys_ways_of_passing_arguments_get_advice_that_works(driver, typed):
    record = np.zeros(1, typed.padded.params[1].dtype)
    with pytest.raises(TypeError, match=r"use flat\[0\]"):
        typed.padded.launch(WARP, None, record, None, (0, 1))
    args = None, record.flat[0], None, (0, 1)
    with pytest.raises(TypeError, match=r"got 1\..*launch\(config, \*args\)"):
        typed.padded.launch(WARP, args)
    typed.padded.launch(WARP, *args)
    assert len(driver.launches) == 1


def taking(ctx, size, signature):
    head = ".version 8.0\n.target sm_90\n.address_size 64\n"
    module = ctx.load_module(f"{head}.entry k(.param .b8 s[{size}], .param .u64 p) {{ ret; }}")
    return module.load_function("k", signature)


def structure(*fields, base=ctypes.Structure, **members):
    return type("Record", (base,), {**members, "_fields_": fields})


def test_records_in_an_array_of_structs_are_checked(driver, ctx, stream):
    definitions = "struct P { int a, b, c; float2 v; double w; }; struct W { P p[2][1]; };"
    kernel = taking(ctx, 64, f"{definitions} W w, W* many")
    wrong, right = np.dtype([("p", NUMPYS_IDEA, (2, 1))]), kernel.params[0].dtype
    for arguments in (
        (np.zeros((), wrong), None),
        (bytes(64), stream.alloc(3, wrong)),
        (structure(("p", Mislaid * 1 * 2))(), None),
        ({"p": (Mislaid * 1 * 2)()}, None),
    ):
        with pytest.raises(TypeError, match=r"v at offset (12|4) with 8 bytes.*at offset 16"):
            kernel.launch(WARP, *arguments)
    record = np.zeros((), right)
    record["p"]["v"][1] = 3, 4
    kernel.launch(WARP, record, stream.alloc(3, right))
    assert [each.params[0] for each in driver.launches] == [struct.pack("48x2f8x", 3, 4)]


def test_a_byte_swapped_record_arrives_with_its_values(driver, ctx):
    kernel = taking(ctx, 8, "struct S { float v[2]; }; S s, void* p")
    for fields in ([("v", ">f4", 2)], [("x", ">f4"), ("y", ">f4")]):
        record = np.array([1, 2], ">f4").view(fields).reshape(())
        kernel.launch(WARP, record, None), kernel.launch(WARP, record[()], None)
    assert [each.params[0] for each in driver.launches] == [struct.pack("2f", 1, 2)] * 4


def test_inherited_and_anonymous_ctypes_fields_are_checked(driver, ctx):
    kernel = taking(ctx, 12, "struct B { int a, b; }; struct D : B { int dtype; }; D d, void* p")
    a, b, last = ((name, ctypes.c_int) for name in ("a", "b", "dtype"))

    def records(base):
        return structure(last, base=base), structure(("in", base), last, _anonymous_=["in"])

    for record in records(structure(b, a)):
        with pytest.raises(TypeError, match=r"has b at offset 0 with 4 bytes.*at offset 4"):
            kernel.launch(WARP, record(a=1, b=2, dtype=3), None)
    for record in records(structure(a, b)):
        kernel.launch(WARP, record(a=1, b=2, dtype=3), None)
    assert [each.params[0] for each in driver.launches] == [struct.pack("3i", 1, 2, 3)] * 2
