"""An instrumented kernel assembles, keeps its arithmetic, and is refused where it could differ."""

import re
import tarfile

import pytest

import cudrv
from cudrv._code.ptx.excerpt import Unsupported
from cudrv._code.ptx.instrumenting import Instrumenter
from tests.ptx.samples import KERNELS, by_hand, module
from tests.support import fused, overruns
from tests.support.triton_cache import FOLDER


def assembled(kernel, arch="sm_90"):
    """The copy of a kernel, with its globals elsewhere and a level of gaps in every other array."""
    tests = Instrumenter(kernel._code)
    variables = tests.excerpt.variables
    addresses = {name: 2**46 for name in variables if variables[name].space != "shared"}
    text = tests.text(addresses, [index % 2 for index in range(len(tests.limits))], 168)
    return cudrv.DeviceCode(text).assemble(arch)


def kernel_of(code, name):
    return next(kernel for kernel in code.kernels if kernel.name == name)


@pytest.mark.parametrize(
    "name", ["bulk_target", "copied", "in_block", "in_constant", "asserts", "variables", "prints"]
)
def test_the_copy_has_only_its_own_kernel_and_no_globals(name):
    code = overruns.compiled("overruns" if name in overruns.LINES else "unchanged")
    copy = assembled(kernel_of(code, name))
    (kernel,) = copy.kernels
    assert len(kernel.params) == len(kernel_of(code, name).params) + 1
    assert re.findall(r"^\.global .*? ([\w$]+)\[", copy.ptx, re.M) in ([], ["$cudrv_zeros"])


def test_other_producers():
    with tarfile.open(FOLDER / "3.6.0.tar.xz") as archive:
        triton = cudrv.DeviceCode(archive.extractfile("matmul.cubin").read())
    others = (cudrv.DeviceCode(KERNELS / f"producers/axpy_{p}.ptx") for p in ("clang", "numba"))
    for code in (triton, *others):
        assert "$cudrv_report" in assembled(code.kernels[0], "sm_90a").ptx


def test_registers_of_every_kind_and_old_targets():
    body = """.reg .b8 byte; .reg .f16x2 pair; .reg .v2 .f32 both;
        ld.param.u64 d0, [x]; ld.global.u8 byte, [d0]; @!p0 ld.b32 pair, [d0+-4];
        ld.global.v2.f32 both, [d0]; { .reg .b64 d0; mov.u64 d0, v+4; ld.global.u32 r0, [d0]; }
        atom.add.u32 _, [v+8], 1;"""
    text = module(".u64 x", body, ".global .align 4 .b8 v[8];")
    old = text.replace("8.0", "3.0").replace("sm_80", "sm_20").replace(".f16x2", ".b32")
    for version in (text, old):
        copy = assembled(cudrv.DeviceCode(version).kernels[0])
        assert copy.ptx.count("call $cudrv_report") == 5


def test_the_widest_atomics_and_a_copy_that_may_ignore_its_source():
    body = """.reg .b128 wide; ld.param.u64 d0, [x]; atom.global.exch.b128 wide, [d0], wide;
        cp.async.ca.shared.global [r0], [d0], 8, !p0; setmaxnreg.inc.sync.aligned.u32 240;"""
    text = module(".u64 x", body).replace("8.0", "8.3").replace("sm_80", "sm_90a")
    copy = assembled(cudrv.DeviceCode(text).kernels[0], "sm_90a")
    assert copy.ptx.count("call $cudrv_report") == 3 and "setmaxnreg.inc" not in copy.ptx


def fusions(code):
    """The assembler also uses HFMA2 to move, to add and to multiply, with a 0 or a 1."""
    found = re.findall(r"[FHD]FMA\S* (.*);", code.sass())
    return sum(not re.search(r"RZ|1, 1|1\.875", operands) for operands in found)


def alone(code, name):
    return cudrv.DeviceCode(kernel_of(code, name)._code.ptx.excerpt(name)).assemble("sm_90")


@pytest.mark.parametrize("name", fused.NAMES)
def test_products_are_fused_as_in_the_original(name):
    code = fused.compiled()
    # In the original, two single halves may share one instruction.
    original = alone(code, "f16x2" if name.endswith("f16") else name)
    assert fusions(assembled(kernel_of(code, name))) == fusions(original) > 0


@pytest.mark.parametrize(
    ("between", "expected"),
    [
        ("mov.b32 {h0, h1}, r2; { .reg .b32 t; mov.b32 t, {h0, h1}; neg.f16x2 r2, t; }", 1),
        ("mov.b32 {h0, h1}, r2; mov.b32 r2, {h1, h0};", 0),
        ("mov.b32 r0, 0; @p0 add.u32 r1, r1, 1; never_named:", 1),
        ("mov.pred p1, -1; @p1 st.global.b32 [d0+16], r0;", 1),
        ("@p0 st.global.b32 [d0+16], r0;", 0),
        ("div.s32 r5, r0, r1; st.global.b32 [d0+16], r5;", 0),
        ("div.u32 r5, r0, r1; st.global.b32 [d0+16], r5;", 1),
        ("fence.acq_rel.gpu;", 0),
    ],
)
def test_what_lies_between_a_product_and_its_sum(between, expected):
    body = f"""ld.param.u64 d0, [x]; ld.global.v2.b32 {{r0, r1}}, [d0]; setp.eq.u32 p0, r0, 1;
        mul.f16x2 r2, r0, r1; {between} ld.global.b32 r3, [d0+8]; add.f16x2 r3, r2, r3;
        st.global.b32 [d0], r3;"""
    code = cudrv.DeviceCode(module(".u64 x", body))
    assert fusions(assembled(code.kernels[0])) == fusions(code.assemble("sm_90")) == expected


def test_a_factor_of_one_is_folded_as_in_the_original():
    body = """ld.param.u64 d0, [x]; ld.global.v2.b16 {h0, h1}, [d0]; mul.f16 h2, h0, h1;
        mov.f32 r0, 0f3F800000; cvt.rn.f16.f32 h3, r0; mul.f16 h4, h3, h2;
        ld.global.b16 h5, [d0+8]; add.f16 h5, h4, h5; st.global.b16 [d0], h5;"""
    sass = assembled(by_hand(".u64 x", body)).sass()
    assert "HFMA2" in sass and "HMUL2" not in sass and "HADD2" not in sass


def test_sums_that_share_their_products_are_fused_as_in_the_original():
    code = cudrv.DeviceCode(fused.random_sums(seed=0, count=60))
    original, copy = code.assemble("sm_90").sass(), assembled(code.kernels[0]).sass()
    assert 0 < copy.count("FADD") == original.count("FADD") < 20


def test_a_loop_that_must_not_be_unrolled_still_says_so():
    body = 'ld.param.u64 d0, [x]; L: .pragma "nounroll"; st.global.u32 [d0], 1; @p0 bra L;'
    assert '.pragma "nounroll";' in assembled(by_hand(".u64 x", body)).ptx


@pytest.mark.parametrize(
    ("choice", "name"),
    [
        ("shfl.sync.idx.b32 r1, r0, 0, 31, -1; @p0 mov.u32 r1, tile;", None),
        ("mov.u32 r1, tile; @p0 ld.shared.u32 r1, [r0];", None),
        ("ld.param.u32 r1, [n]; @p0 bra L; mov.u32 r1, tile; L:", None),
        ("mov.u32 r2, tile; selp.b32 r1, r2, 1024, p0;", None),
        ("mov.u32 r2, tile; shl.b32 r3, r0, 2; selp.b32 r1, r2, r3, p0; add.u32 r1, r1, 4;", None),
        ("mov.u32 r1, tile; @p0 mul.lo.u32 r1, r0, 4;", None),
        ("mov.u32 r1, tile; L: add.u32 r1, r1, r0; @p0 bra L;", "tile"),
        ("mov.u32 r1, 0; @p0 mov.u32 r1, tile;", "tile"),
        ("mov.u32 r2, tile; selp.b32 r3, r0, 8, p0; add.u32 r1, r3, r2;", "tile"),
    ],
)
def test_an_address_that_may_be_untraced_is_not_held_to_a_variable(choice, name):
    body = f"mov.u32 r0, %tid.x; setp.eq.u32 p0, r0, 1; {choice} st.shared.u32 [r1], r0;"
    kernel = by_hand(".u32 n", body, ".shared .align 4 .b8 tile[64];")
    assert Instrumenter(kernel._code).sites.all[-1].name == name


def test_an_address_that_may_be_untraced_is_not_held_to_an_array():
    body = """ld.param.u64 d0, [x]; ld.shared.u32 r0, [r1]; cvt.u64.u32 d1, r0;
        cvta.shared.u64 d1, d1; selp.b64 d2, d0, d1, p0; st.u32 [d2], 1;"""
    sites = Instrumenter(by_hand(".u64 x", body)._code).sites
    assert (sites.all[-1].origins, sites.loose) == ((), {0})


def test_a_fast_division_is_fused_as_in_the_original():
    source = "__global__ void k(float* o, const float* x) { o[0] = x[0] / x[1] + x[2]; }"
    code = cudrv.compile(source, "sm_90", nvrtc_options=["--use_fast_math"])
    sass = code.sass(), assembled(code.kernels[0]).sass()
    assert [[each.count(op) for op in ("FFMA", "FMUL", "FADD")] for each in sass] == [[1, 0, 0]] * 2


def test_only_the_used_bytes_of_a_widened_load_are_tested():
    load = "ld.global.v4.u32 {r0, r1, r2, r3}, [d0];"
    body = f'ld.param.u64 d0, [x]; .pragma "used_bytes_mask 0xfff"; {load} {load}'
    assert [site.size for site in Instrumenter(by_hand(".u64 x", body)._code).sites.all] == [12, 16]


@pytest.mark.parametrize(
    ("body", "before"),
    [
        ("call f;", ".func f() { call f; ret; }"),
        ("call f;", ".extern .func f();"),
        ("mov.u64 d0, f; st.global.u64 [d1], d0;", ".func f() { ret; }"),
        (".global .u32 own; st.global.u32 [own], 1;", ""),
    ],
    ids=["recursion", "unknown callee", "a function's address", "a variable in the body"],
)
def test_what_a_copy_could_change_is_not_instrumented(body, before):
    with pytest.raises(Unsupported):
        Instrumenter(by_hand(".u64 x", body, before)._code)


@pytest.mark.parametrize(
    ("body", "loose"),
    [
        ("st.global.u64 [d1], d0;", set()),
        ("st.global.u64 [d1], d0; ld.global.u64 d2, [d1]; st.u32 [d2], 1;", {0}),
        ("and.b64 d2, d0, -4; st.u32 [d2], 1; st.u32 [d1], 1;", {0}),
        ("wmma.store.d.sync.aligned.row.m16n16k16.global.f16 [d1], {r0, r1, r2, r3};", {1}),
    ],
)
def test_arrays_that_an_untested_write_may_reach_need_guards(body, loose):
    kernel = by_hand(".u64 x, .u64 y", f"ld.param.u64 d0, [x]; ld.param.u64 d1, [y]; {body}")
    assert Instrumenter(kernel._code).sites.loose == loose
