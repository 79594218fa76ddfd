"""The toolchain that suits the target and the driver, and cuRAND, from NVIDIA's real wheels."""

import sys
import zipfile

import pytest

from tests.support import vendor
from tests.support.cache import built_once
from tests.support.scripts import run_script
from tests.toolchain.samples import STANDARD

pytestmark = pytest.mark.vendor

CUDA_12 = (
    "nvidia-cuda-cccl-cu12==12.9.27",
    "nvidia-cuda-nvcc-cu12==12.9.86",
    "nvidia-cuda-nvrtc-cu12==12.9.86",
    "nvidia-cuda-runtime-cu12==12.9.79",
    "nvidia-nvjitlink-cu12==12.9.86",
)
START = """
import pathlib, sys
sys.path.append(sys.argv[1])
import cudrv

def release(code):
    return code.images[0]._cubin.toolkit[0]
"""
BOTH_RELEASES = """
source = pathlib.Path(sys.argv[2])
old, new = (cudrv.compile(source, arch) for arch in ("sm_70", "sm_90"))
part = cudrv.compile(source, "sm_70", nvrtc_options=["-rdc=true"])
results = old, old.assemble("sm_70"), cudrv.link([part], "sm_70"), new
print(*map(release, results), old.kernels[0].params[0].type)
"""
CURAND = """
from cudrv._code.toolchain import tools
tools._toolkits = list  # A toolkit here may have the header.
source = '''
#include <curand_kernel.h>
extern "C" __global__ void draw(float* out, uint64_t seed) {
    curandState plain;
    curandStatePhilox4_32_10_t philox;
    curand_init(seed, threadIdx.x, 0, &plain);
    curand_init(seed, threadIdx.x, 0, &philox);
    out[threadIdx.x] = curand_uniform(&plain) + curand_normal(&philox);
}'''
try:
    print(cudrv.compile(source, "sm_90").kernels[0].params[0].type)
except cudrv.CompileError as error:
    print(error)
"""


def site(*requirements):
    """Return a folder in which these wheels are unpacked, as pip would install them."""

    def unpack(folder):
        for requirement in requirements:
            with zipfile.ZipFile(vendor.wheel(requirement, among=requirements)) as wheel:
                wheel.extractall(folder, [n for n in wheel.namelist() if "libcurand" not in n])
        for program in folder.glob("nvidia/*/bin/*"):
            program.chmod(0o755)

    return built_once("site", requirements, unpack)


@pytest.mark.parametrize(
    ("driver", "expected"),
    [({"driver": "none"}, "13"), ({"version": (13, 0)}, "13"), ({"version": (12, 4)}, "12")],
    ids=["no driver", "CUDA 13 driver", "CUDA 12 driver"],
)
def test_with_both_extras_the_target_and_the_driver_choose(driver, expected):
    result = run_script(START + BOTH_RELEASES, site(*CUDA_12), STANDARD, timeout=300, **driver)
    assert result.stdout.split() == ["12", "12", "12", expected, "double*"]


def test_with_cuda_13_alone_an_old_gpu_is_sent_to_the_other_extra():
    result = run_script(START + BOTH_RELEASES, sys.prefix, STANDARD, driver="none", check=False)
    assert "needs CUDA 12: pip install nvidia-cuda-nvrtc-cu12" in result.stderr


def test_curand_is_found_once_it_is_installed_as_advised():
    missing = run_script(START + CURAND, sys.prefix, driver="none").stdout
    package = missing.rpartition("pip install ")[2].strip()
    assert package == "nvidia-curand"
    found = run_script(START + CURAND, site(f"{package}==10.4.0.35"), driver="none", timeout=300)
    assert found.stdout.strip() == "float*"
