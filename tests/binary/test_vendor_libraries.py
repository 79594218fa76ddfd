"""NVIDIA's libraries: both codecs, both cubin layouts, Windows, and sm_35 to sm_121."""

import re

import pytest

from cudrv import DeviceCode
from tests.support import binaries, matrix, vendor
from tests.support.binaries import count_images, listed_by_cuobjdump
from tests.support.nvidia import run, tool

pytestmark = pytest.mark.vendor

READABLE = {
    ("nvidia-nvjpeg==13.0.4.44", vendor.LINUX): (11, 110, 10),
    ("nvidia-nvjpeg-cu12==12.4.0.76", vendor.LINUX): (11, 165, 10),
    ("nvidia-curand==10.4.0.35", vendor.LINUX): (11, 99, 10),
}
BEYOND_CUOBJDUMP = {
    ("nvidia-nvjpeg-cu11==11.9.0.86", vendor.LINUX): (9, 108, 8),
    ("nvidia-nvjpeg==13.0.4.44", vendor.WINDOWS): (11, 110, 10),
}
COUNTS = READABLE | BEYOND_CUOBJDUMP


def label(package):
    return f"{package[0]}-{package[1][0]}"


@pytest.mark.parametrize("package", READABLE, ids=label)
def test_counts_equal_those_of_cuobjdump(package):
    path = vendor.largest_member(*package)
    assert count_images(DeviceCode(path)) == listed_by_cuobjdump(path)


@pytest.mark.parametrize("package", COUNTS, ids=label)
def test_every_image_in_the_wheel_is_read_and_may_be_loaded(package):
    code = DeviceCode(vendor.wheel(*package))
    assert (len(code._bundles), *count_images(code)) == COUNTS[package]
    for bundle in code._bundles:
        for image in bundle.images:
            assert bundle.checked_bytes(image)
            assert {kernel.name for kernel in image.kernels} == set(bundle.kernel_names)
    assert len(code.kernels) >= 200
    assert code.check("sm_90").runs


@pytest.mark.parametrize("arch", ["sm_80", "sm_90", "sm_120"])
def test_resources_equal_those_of_cuobjdump_in_both_cubin_layouts(arch):
    path = vendor.largest_member("nvidia-nvjpeg-cu12==12.4.0.76")
    listing = run(tool("cuobjdump"), "-res-usage", "-arch", arch, path)
    listing = "".join(part for part in listing.split("Fatbin ") if f"arch = {arch}\n" in part)
    rows = re.findall(r"Function (\S+):\s+REG:(\d+) STACK:(\d+) SHARED:(\d+)", listing)
    reserved = 0 if arch == "sm_80" else 1024
    expected = {n: (int(r), int(st), max(int(sh) - reserved, 0)) for n, r, st, sh in rows}
    assert len(expected) >= 200
    assert expected == {
        kernel.name: (kernel.num_regs, kernel.local_size_bytes, kernel.shared_size_bytes)
        for image in DeviceCode(path).images
        for kernel in (image.kernels if image.arch == arch else ())
    }


def test_groups_made_by_a_fatbinary_that_has_them(tmp_path):
    fatbinary = vendor.program(matrix.RELEASES[-1].wheel("nvcc"), "fatbinary")
    arches = ["sm_75", "sm_90a", "sm_100f", "sm_120a"]
    files = {arch: binaries.cubin(arch) for arch in arches}
    images = [f"--image3=kind=elf,sm={arch[3:]},file={path}" for arch, path in files.items()]
    texts = [f"--image3=kind=ptx,sm={sm},file={binaries.ptx(f'sm_{sm}')}" for sm in (80, 90)]
    output = tmp_path / "grouped.fatbin"
    for name in ([], ["--ident=abc.cu"], ["--ident=eight.cu", "--cmdline=-O1"]):
        flags = ["-64", "--concat", "--compress-all", *name]
        run(fatbinary, "--create", output, *flags, *images, *texts)
        code = DeviceCode(output)
        assert sum(image._payload.last_group is not None for image in code.images) >= 4
        assert {i.arch: i.data for i in code.images if i.kind == "cubin"} == {
            arch: path.read_bytes() for arch, path in files.items()
        }
        assert [i.kernels[0].name for i in code.images if i.kind == "ptx"] == ["which_arch"] * 2
