"""Kernel files get the standard names that nvcc gives them, and may also declare their own."""

import re
import sys
from pathlib import Path

import pytest

import cudrv
from cudrv import CompileError, DeviceCode
from cudrv._code.toolchain import compiling, standard_library, tools
from cudrv._code.toolchain.host_types import host_flags
from cudrv._code.toolchain.nvrtc import run_nvrtc
from tests.support.nvidia import include_dir
from tests.toolchain import samples
from tests.toolchain.samples import STANDARD

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("cache_dir")]
HEADERS = [
    name for name in standard_library.header_names() if not name.startswith(("cub/", "cudrv/"))
]
INCLUDE_ALL = "".join(f"#include <{name}>\n" for name in HEADERS)
INT64 = "long long" if sys.platform == "win32" else "long"
STORE = '\nextern "C" __global__ void k(double* p) {{ *p = {}; }}\n'


def by_nvcc(source, tmp_path, *flags):
    path = tmp_path / "kernel.cu"
    path.write_text(source)
    return DeviceCode(samples.cubin(path, *flags))


def layout(code):
    return [(p.offset, p.size) for kernel in code.kernels for p in kernel.params]


def header(name):
    return Path(standard_library.FOLDER, name).read_text()


def test_an_ordinary_file_compiles_with_its_c_types_and_no_warning():
    code = cudrv.compile(STANDARD, "sm_90")
    types = [param.type for param in code.kernels[0].params]
    assert types == ["double*", INT64 + "*", "float", "unsigned int"]
    assert layout(code) == layout(DeviceCode(samples.cubin(STANDARD)))
    assert "warning" not in code.log


def test_every_name_in_std_is_nvccs_too(tmp_path):
    names = {n for each in HEADERS for n in re.findall(r"using ::(\w+);", header(each))}
    # libstdc++ had these, which the standard asks for, only from GCC 14.
    older = "acos asin atan atan2 ceil cos cosh exp fabs floor fmod frexp ldexp log log10 modf pow"
    names -= {f"{name}f" for name in f"{older} sin sinh sqrt tan tanh".split()}
    source = INCLUDE_ALL + "".join(f"namespace n {{ using std::{n}; }}\n" for n in sorted(names))
    source += """
        using namespace std;
        extern "C" __global__ void k(float* p, int n, const __grid_constant__ CUtensorMap map) {
            p[0] = sqrt(p[1]) + abs(p[2]) + max(n, 1) + min(p[3], 2.0f) + isnan(p[4]) + pow(n, 2);
            p[5] = is_same<uint8_t, unsigned char>::value + sizeof(tuple<int, int>);
        }"""
    source = "#include <cuda.h>\n" + source
    code = cudrv.compile(source, "sm_90")
    assert layout(code) == layout(by_nvcc(source, tmp_path)) and "warning" not in code.log


@pytest.mark.parametrize("standard", ["c++11", "c++20"])
def test_each_small_header_stands_alone_in_each_standard(standard):
    nvrtc = tools.library("nvrtc")
    flags = [f"-std={standard}", f"-I{standard_library.FOLDER}", "--fdevice-syntax-only"]
    flags += host_flags(like_nvcc=True)
    for name in HEADERS:
        if "#pragma once" in header(name) and "<cuda" not in header(name):
            run = run_nvrtc(nvrtc, f"#include <{name}>".encode(), "k.cu", flags, [])
            assert run.parts and not run.log, name


@pytest.mark.parametrize(
    ("before", "value"),
    [
        ("", "INFINITY"),
        ("", "M_PI * int64_t(2) + uint(INT_MAX)"),
        ("#define TWO_PI (2 * M_PI)", "TWO_PI"),
        ("constexpr float LOWEST = -INFINITY;", "LOWEST"),
        ("#include <stdint.h>\n#define WIDE(n) uint##n##_t", "WIDE(32)(-1)"),
        ("typedef unsigned long uint64_t;", "uint64_t(1) + HUGE_VAL"),
        ("", "std::fabs(p[1]) + sizeof(std::size_t)"),
        ("", "std::is_same<int, ::int32_t>::value"),
        ("#include <cuda/std/cstdint>\n#include <limits.h>", "UINT_MAX + SIZE_MAX + M_E"),
        ("#include <stdint.h>\n#include <cuda_pipeline.h>", "sizeof(uintptr_t)"),
    ],
)
def test_names_that_nvcc_has_with_no_include_give_its_code(before, value, tmp_path):
    source = before + STORE.format(value)
    code = cudrv.compile(source, "sm_90")
    comparison = cudrv.compare(code, by_nvcc(source, tmp_path), "sm_90")
    assert not comparison.differs and comparison.unchanged == 1
    assert "redefinition" not in code.log and code.kernels[0].params[0].type == "double*"


def plain_nvrtc(source, *flags):
    nvrtc = tools.library("nvrtc")
    flags = ["-arch=sm_90", "-Xptxas=-v", *flags, *(f"-I{d}" for d in tools.header_dirs(nvrtc))]
    cubin = run_nvrtc(nvrtc, source.encode(), "<source>", flags, []).parts[0]
    return cubin + bytes(-len(cubin) % 8)  # As a fat binary pads it.


@pytest.mark.parametrize(
    ("before", "value"),
    [
        ("typedef unsigned long uint64_t;", "sizeof(uint64_t)"),
        ("typedef unsigned int uint32_t;", "uint32_t(-1)"),
        ("using uint32_t = unsigned short;", "uint32_t(-1)"),
        ("namespace a { typedef char int64_t; } using namespace a;", "sizeof(int64_t)"),
        ("constexpr float M_PI = 3;", "M_PI"),
        ("constexpr float M_PI = 3;\n#define TAU (2 * M_PI)", "TAU"),
        ("__device__ float INFINITY;", "INFINITY"),
        ("struct limits { static constexpr int INT_MAX = 7; };", "limits::INT_MAX"),
        ("namespace std { __device__ double sqrt(double) { return 5; } }", "std::sqrt(*p)"),
        ("#include <cuda/std/cstdint>", "uint64_t(INT_MAX) + UINT32_MAX"),
        ("namespace { __device__ int uint; }", "uint"),
        ("namespace { __device__ int count; }", 'count++ + sizeof("uint32_t")'),
    ],
)
def test_source_that_plain_nvrtc_compiles_gives_the_same_bytes(before, value):
    source = before + STORE.format(value)
    assert cudrv.compile(source, "sm_90").images[0].data == plain_nvrtc(source)


@pytest.mark.parametrize("include", ["#include <math.h>", "#define H <math.h>\n#include H"])
def test_the_users_own_standard_header_wins(include, tmp_path):
    (tmp_path / "math.h").write_text("#define M_PI 3")
    source = include + STORE.format("M_PI")
    code = cudrv.compile(source, "sm_90", include_dirs=[tmp_path])
    assert code.images[0].data == plain_nvrtc(source, f"-I{tmp_path}")


@pytest.mark.parametrize("given", [{"defines": {"M_PI": 3}}, {"nvrtc_options": ["-DM_PI=3"]}])
def test_a_define_wins(given):
    code = cudrv.compile(STORE.format("M_PI"), "sm_90", **given)
    assert code.images[0].data == plain_nvrtc(STORE.format(3))


def test_a_header_that_a_macro_names_and_a_name_in_the_users_header_are_found(tmp_path):
    (tmp_path / "mine.h").write_text("#define H <float.h>\n#include H\ntypedef uint16_t real;")
    source = '#include "mine.h"\n__global__ void k(real* p) { *p = FLT_DIG; }'
    code = cudrv.compile(source, "sm_90", include_dirs=[tmp_path])
    assert code.kernels[0].params[0].type == "unsigned short*"


def test_the_usual_file_is_compiled_at_the_first_attempt(monkeypatch):
    runs, run = [], compiling.run_nvrtc
    monkeypatch.setattr(
        compiling, "run_nvrtc", lambda *args, **more: runs.append(run(*args, **more)) or runs[-1]
    )
    includes = "#include <stdio.h>\n#include <cuda.h>"
    cudrv.compile(includes + STORE.format("uint32_t(M_PI) - INFINITY"), "sm_90")
    assert runs and all(each.parts for each in runs)


def test_an_error_is_the_users_own_and_on_its_line():
    source = "typedef unsigned long uint64_t;\n" + STORE.format("uint64_t(M_PI) + oops")
    with pytest.raises(CompileError, match=r'<source>\(3\): error: identifier "oops"') as caught:
        cudrv.compile(source, "sm_90")
    assert caught.value.log.count("error:") == 1


@pytest.mark.parametrize("include", ["#include <limits>", ""])
def test_a_header_behind_a_standard_one_counts_in_the_cache(include, tmp_path):
    source = include + STORE.format("std::numeric_limits<int>::digits")
    (folder := tmp_path / "include").mkdir()
    cudrv.compile(source, "sm_90", include_dirs=[folder])
    (folder / "cuda/std").mkdir(parents=True)
    (folder / "cuda/std/limits").write_text("#error shadowed")
    with pytest.raises(CompileError, match="shadowed"):
        cudrv.compile(source, "sm_90", include_dirs=[folder])


MAP = """#include <cuda.h>
extern "C" __global__ void k(int n, const __grid_constant__ CUtensorMap map) {}"""


def test_cuda_h_works_from_a_toolkit_that_the_user_names(tmp_path):
    code = cudrv.compile(MAP, "sm_90", include_dirs=[include_dir()])
    assert layout(code) == layout(by_nvcc(MAP, tmp_path))
    assert code.kernels[0].params[1].type.startswith("CUtensorMap")


def test_the_users_own_cuda_h_wins(tmp_path):
    (tmp_path / "cuda.h").write_text("struct CUtensorMap { int words[3]; };")
    assert layout(cudrv.compile(MAP, "sm_90", include_dirs=[tmp_path])) == [(0, 4), (4, 12)]


def test_the_whole_of_cub_gives_its_block_algorithms():
    source = """
        #include <cub/cub.cuh>
        __global__ void total(float* p) { *p = cub::BlockReduce<float, 64>().Sum(p[threadIdx.x]); }
    """
    assert "SHFL" in cudrv.compile(source, "sm_90").sass("total")


@pytest.mark.parametrize(
    ("use", "is_read"),
    [("std::uint32_t(1)", False), ("1", False), ("std::is_same<int, int>::value", True)],
)
def test_libcudacxx_is_read_only_if_the_source_uses_it(use, is_read):
    source = "#include <cstdint>\n#include <type_traits>\n#include <utility>\n"
    source += "#ifdef _LIBCUDACXX_CUDA_API_VERSION\n__global__ void read() {}\n#endif"
    assert len(cudrv.compile(source + STORE.format(use), "sm_90").kernels) == 1 + is_read
