"""What the code shows about a kernel's parameters."""

import pickle
import pickletools
import statistics

import numpy as np
import pytest

from cudrv import DeviceCode
from cudrv._code.binary.params import describe_call
from tests.ptx.samples import KERNELS, by_hand, compiled
from tests.support.nvidia import nvcc

TARGETS = ["-arch=compute_75", "-arch=compute_90", "-arch=compute_120"]
AXPY = "float32*, float32, const float32*, const float32*, int32"


def learned(kernel):
    return describe_call("", kernel.params)[1:-1].replace(".b", ".u")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("name", "expected"),
    {
        "zero": "void*",
        "copy": "void*, const void*",
        "halves": "float16*, const float16*",
        "float_max": "void*, const void*",
        "either": "void*, .u32",
        "float_or_int": "void*, .u32",
        "indices": "float32*, const int32*, const int64*, const uint16*",
        "low_halves": "float32*, const void*",
        "keys_and_values": "float32*, void*",
        "indices_beside_sums": "float32*, void*, const void*",
        "sample": "float32*, .u64",
        "shuffle": "float32*, const void*",
        "narrow": ".u32",
        "unsigned_length": "void*, .u32",
        "top_bit": "void*, .u32",
    }.items(),
)
def test_types_come_from_arithmetic_and_never_from_a_guess(target, name, expected):
    assert learned(compiled("traps.cu", target)[name]) == expected


@pytest.mark.parametrize("target", TARGETS[1:])
def test_bfloat16_is_not_taken_for_the_float_that_it_is_widened_to(target):
    kernels = compiled("traps.cu", target)
    assert learned(kernels["brains"]) == "bfloat16*, const bfloat16*"
    assert learned(kernels["widen"]) == "float32*, const bfloat16*"


@pytest.mark.parametrize("flags", [*TARGETS, "-G"])
def test_axpy_is_understood_on_every_target(flags):
    assert learned(compiled("patterns.cu", flags)["axpy"]) == AXPY


def test_a_type_is_followed_through_shared_memory():
    kernels = compiled("patterns.cu", TARGETS[0])
    assert learned(kernels["reduce"]) == "float32*, const float32*, int32"
    assert learned(kernels["tiled_matmul"]).startswith("float32*, const float32*, const float32*")
    assert learned(kernels["transpose"]).startswith("void*, const void*")


@pytest.mark.parametrize("producer", ["nvcc", "clang", "triton", "rust"])
def test_axpy_is_understood_from_every_producer(producer):
    kernels = DeviceCode(KERNELS / "producers" / f"axpy_{producer}.ptx").kernels
    assert learned(next(each for each in kernels if each.name == "axpy")).startswith(AXPY)


def test_numba_passes_its_arrays_in_pieces():
    (kernel,) = DeviceCode(KERNELS / "producers" / "axpy_numba.ptx").kernels
    typed = {i: p.is_written for i, p in enumerate(kernel.params) if p.element_dtype == np.float32}
    assert typed == {4: True, 12: False, 19: False}


@pytest.mark.parametrize(
    ("name", "is_pointer", "is_written"),
    [
        ("counts", [True, False, False, False], [True, False, False, False]),
        ("count_between", [True, True, None], [True, False, False]),
        ("keep", [True, None], [True, None]),
        ("hash", [True, None], [True, None]),
        ("aligned_up", [None], [None]),
        ("calls", [None], [None]),
        ("one_of_two", [None, None, False], [None, None, False]),
        ("through_const", [True], [True]),
    ],
)
def test_pointers_are_told_from_numbers_and_writes_from_escapes(name, is_pointer, is_written):
    params = compiled("traps.cu", TARGETS[1])[name].params
    assert [p.is_pointer for p in params] == is_pointer
    assert [p.is_written for p in params] == is_written


def test_a_32_bit_address_is_noticed_unless_it_is_half_of_one():
    kernels = compiled("traps.cu", TARGETS[1])
    assert kernels["narrow"].params[0]._usage.is_narrow_address
    for name in ("two_halves", "page_and_offset"):
        assert not any(p._usage.is_narrow_address for p in kernels[name].params)


def test_the_pointers_in_a_struct_are_found_by_offset():
    kernels = compiled("traps.cu", TARGETS[1])
    view = kernels["view"].params[0]._usage
    found = [(each.element, each.is_written) for each in map(view.at, (0, 16, 24))]
    assert found == [("float32", False), ("float64", True), (None, False)]
    assert kernels["table"].params[0]._usage.at(16).is_written is None


@pytest.mark.parametrize(
    ("name", "expected"),
    {
        "zero": {},
        "waits": {"flag": (True, False, True), "counter": (True, True, False)},
        "weigh": {"weights": (True, False, False)},
        "calls": {"hidden": (None, None, False)},
        "follow": {"pointer": (True, False, False), "pointed_at": (None, None, False)},
    }.items(),
)
def test_the_variables_of_a_kernel_and_its_callees(name, expected):
    variables = compiled("traps.cu", TARGETS[1])[name]._code.usage.variables
    assert {n: (u.is_read, u.is_written, u.is_polled) for n, u in variables.items()} == expected


def test_indirect_calls_polling_and_empty_bodies():
    kernels = compiled("traps.cu", TARGETS[1])
    assert kernels["indirect"]._code.usage.variables is None
    assert [p._usage.is_polled for p in kernels["waits"].params] == [True, False]
    assert [name for name, kernel in kernels.items() if kernel._code.usage.is_empty] == ["nothing"]


@pytest.mark.parametrize("target", TARGETS[1:])
def test_only_what_a_loop_waits_for_is_polled(target):
    kernels = compiled("loops.cu", target)
    polled = [
        (name, index)
        for name, kernel in kernels.items()
        for index, param in enumerate(kernel.params)
        if param._usage.is_polled
    ]
    waits = ["rounds", "swap_and_sleep", "take_and_sleep", "work_until_stopped"]
    assert sorted(polled) == [(name, 0) for name in waits]


def test_a_reused_register_does_not_mix_up_parameters():
    kernel = by_hand(
        ".u64 out, .u64 .ptr.global.align 16 in, .b32 a",
        """ld.param.u64 d1, [in]; ld.global.b32 r1, [d1]; ld.param.b32 r2, [a];
        mul.f32 r1, r1, r2; cvt.f64.f32 d2, r1; ld.param.u64 d1, [out]; st.b64 [d1], d2;""",
    )
    assert learned(kernel) == "float64*, const float32*, float32"
    assert [p._usage.alignment for p in kernel.params] == [1, 16, 1]


def test_an_integer_that_holds_the_bits_of_a_float_stays_an_integer():
    kernel = by_hand(".u32 bits", "ld.param.f32 r1, [bits]; mul.f32 r1, r1, r1;")
    assert learned(kernel) == ".u32"


def test_a_store_to_an_element_of_a_variable_may_write_it():
    kernel = by_hand("", "st.global.u32 table[1], r1;", ".global .u32 table[2];")
    assert kernel._code.usage.variables["table"].is_written is None


def test_matrix_loads_and_stores_name_their_types():
    fragment = "{r1, r2, r3, r4, r5, r6, r7, r8}"
    kernel = by_hand(
        ".u64 d, .u64 a",
        f"""ld.param.u64 d1, [d]; ld.param.u64 d2, [a];
        wmma.load.a.sync.aligned.row.m16n16k16.global.f16 {fragment}, [d2], 16;
        wmma.store.d.sync.aligned.row.m16n16k16.global.f32 [d1], {fragment}, 16;""",
    )
    assert learned(kernel) == "float32*, const float16*"


def test_arithmetic_on_two_types_shows_neither():
    body = "ld.param.u64 d1, [x]; ld.b32 r1, [d1]; add.f32.f16 r1, h1, r1;"
    assert by_hand(".u64 x", body).params[0].element_dtype is None


def test_an_unknown_instruction_may_write():
    kernel = by_hand(".u64 a", "ld.param.u64 d1, [a]; ld.f32 r1, [d1]; future.op r2, d1;")
    assert kernel.params[0].is_written is None


@pytest.mark.parametrize(
    ("codes", "is_believed"),
    [
        (["90,code=sm_90", "90,code=compute_90"], True),
        (["80,code=sm_90", "80,code=compute_80"], True),
        (["90a,code=sm_90a", "90a,code=compute_90a"], True),
        (["90,code=sm_90", "80,code=compute_80"], False),
        (["80,code=sm_90", "90,code=compute_90"], False),
        (["90a,code=sm_90a", "90,code=compute_90"], False),
    ],
)
def test_only_the_ptx_that_a_cubin_was_built_from_is_believed(codes, is_believed):
    flags = [f"-gencode=arch=compute_{each}" for each in codes]
    code = DeviceCode(nvcc(KERNELS / "producers" / "axpy.cu", "-fatbin", *flags, suffix=".fatbin"))
    kernel = next(each for each in code.kernels if each.name == "axpy")
    assert kernel.arch.startswith("sm_90")
    assert kernel.params[0].is_written is (True if is_believed else None)


def test_listing_reads_no_body_and_a_pickle_keeps_what_can_be_learned():
    kernel = DeviceCode(KERNELS / "producers" / "axpy_nvcc.ptx").kernels[-1]
    assert "body" not in vars(kernel._code)
    data = pickle.dumps(kernel)
    assert learned(pickle.loads(data)) == AXPY
    strings = {each for _, each, _ in pickletools.genops(data) if isinstance(each, str)}
    assert {each for each in strings if each.startswith("cudrv.")} == {"cudrv._pickles"}


@pytest.mark.parametrize("name", ["traps.cu", "reach.cu"])
def test_a_pickled_kernel_has_only_the_code_that_it_needs(name):
    def findings(kernel):
        usage, program = kernel._code.usage, kernel._code.footprints.program
        return learned(kernel), [*usage.declared], program.steps, program.constants

    kernels = compiled(name, "-arch=compute_80").values()
    pickles = [pickle.dumps(kernel) for kernel in kernels]
    assert [findings(pickle.loads(each)) for each in pickles] == list(map(findings, kernels))
    assert statistics.median(map(len, pickles)) < 4000
