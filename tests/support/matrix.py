"""One set of kernels, built in every form by each CUDA release that has wheels.

    python -m tests.support.matrix

writes the sm_90 files to .cache/matrix/, where tests/binary/test_release_matrix_on_gpu.py finds
them on a machine that has no package index.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import NamedTuple

from cudrv import DeviceCode
from tests.support import vendor
from tests.support.cache import ROOT, built_once
from tests.support.nvidia import run

SOURCE = ROOT / "tests" / "kernels" / "matrix.cu"
EXPORTED = ROOT / ".cache" / "matrix"
COMPLETE = EXPORTED / "complete"
BITSANDBYTES = "bitsandbytes==0.50.2"
FILL = "_ZN2ns4fillIdEEvPT_S1_"
_LIBRARIES = Path(__file__).with_name("release_libraries.py")

# The flags of NVRTC, then those of ptxas.
FORMS = {
    "plain": ([], []),
    "lineinfo": (["-lineinfo"], ["-lineinfo"]),
    "debug": (["-G"], ["-g", "--dont-merge-basicblocks", "--return-at-end"]),
    "rdc": (["-rdc=true"], ["-c"]),
}


class Release(NamedTuple):
    """The versions of a release's wheels.

    fatbinary is in a wheel from CUDA 13. Its library form, nvFatbin, stands in from 12.4. Before
    that, the only fat binaries are those in nvJPEG.
    """

    nvcc: str
    nvrtc: str
    nvjpeg: str
    nvfatbin: str | None = None

    @property
    def version(self):
        return tuple(map(int, self.nvcc.split(".")[:2]))

    @property
    def name(self):
        return "{}.{}".format(*self.version)

    @property
    def targets(self):
        """The SM number and the form of each build. Cubins changed at sm_70 and sm_100."""
        others = [52 if self.version < (13, 0) else 75, 80] + [120] * (self.version >= (12, 8))
        return [*((90, form) for form in FORMS), *((sm, "plain") for sm in others)]

    def wheel(self, package):
        """Return the path of its wheel of "nvcc", "nvrtc", "nvjpeg" or "nvfatbin"."""
        every = [self._requirement(each) for each in self._fields if getattr(self, each)]
        return vendor.wheel(self._requirement(package), among=every)

    def _requirement(self, package):
        prefix = "nvidia-cuda-" if package in ("nvcc", "nvrtc") else "nvidia-"
        suffix = "" if self.version >= (13, 0) else f"-cu{self.version[0]}"
        return f"{prefix}{package}{suffix}=={getattr(self, package)}"


RELEASES = [
    Release("11.8.89", "11.8.89", "11.9.0.86"),
    Release("12.0.140", "12.0.140", "12.0.1.102"),
    Release("12.1.105", "12.1.105", "12.2.0.2"),
    Release("12.2.140", "12.2.140", "12.2.2.4"),
    Release("12.3.107", "12.3.107", "12.3.0.81"),
    Release("12.4.131", "12.4.127", "12.3.1.117", "12.4.127"),
    Release("12.5.82", "12.5.82", "12.3.2.81", "12.5.82"),
    Release("12.6.85", "12.6.85", "12.3.3.54", "12.6.77"),
    Release("12.8.93", "12.8.93", "12.3.5.92", "12.8.90"),
    Release("12.9.86", "12.9.86", "12.4.0.76", "12.9.82"),
    Release("13.0.88", "13.0.88", "13.0.1.86"),
    Release("13.1.115", "13.1.115", "13.0.3.75"),
    Release("13.2.86", "13.2.86", "13.0.4.44"),
    Release("13.3.73", "13.3.33", "13.2.1.68"),
    Release("13.4.92", "13.4.92", "13.2.3.58"),
    Release("13.5.37", "13.5.79", "13.3.2.43"),
]


def files(release):
    """Return the folder of a release's builds, which have names like "sm_90-rdc-ptxas.cubin"."""
    key = [tuple(release), release.targets, FORMS, SOURCE, _LIBRARIES]
    return built_once("matrix", key, lambda folder: _build(release, folder))


def _build(release, folder):
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as tools:
        _unpack(release.wheel("nvrtc"), tools, "libnvrtc.so", "libnvrtc-builtins.so")
        _unpack(release.wheel("nvcc"), tools, "ptxas", "fatbinary")
        if release.nvfatbin:
            _unpack(release.wheel("nvfatbin"), tools, "libnvfatbin.so")
        stems = {(sm, form): folder / f"sm_{sm}-{form}" for sm, form in release.targets}
        jobs = [
            [SOURCE, [f"-arch=sm_{sm}", *FORMS[form][0]], f"{s}-nvrtc.ptx", f"{s}-nvrtc.cubin"]
            for (sm, form), s in stems.items()
        ]
        _call("nvrtc", next(Path(tools).glob("libnvrtc.so*")), *jobs)
        for (sm, form), stem in stems.items():
            _assemble_and_pack(Path(tools), sm, form, stem)


def _unpack(wheel, folder, *names):
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.namelist():
            path = Path(folder, Path(member).name)
            if path.name.startswith(names):
                with archive.open(member) as source, open(path, "wb") as target:
                    shutil.copyfileobj(source, target)
                path.chmod(0o755)


def _assemble_and_pack(tools, sm, form, stem):
    ptx, cubin, fatbin = f"{stem}-nvrtc.ptx", f"{stem}-ptxas.cubin", f"{stem}-fatbinary.fatbin"
    text = tools / "input.ptx"
    text.write_bytes(Path(ptx).read_bytes().rstrip(b"\0"))
    run(tools / "ptxas", f"-arch=sm_{sm}", *FORMS[form][1], text, "-o", cubin)
    packing = ["-64", "-compress-all", *["-g"] * (form == "debug")]
    if (tools / "fatbinary").exists():
        images = [f"--image3=kind={k},sm={sm},file={f}" for k, f in (("elf", cubin), ("ptx", text))]
        run(tools / "fatbinary", "--create", fatbin, *packing, *images)
    elif library := next(tools.glob("libnvfatbin.so*"), None):
        _call("nvfatbin", library, [sm, packing, ptx, cubin, fatbin])


def _call(*request):
    command = [sys.executable, "-I", "-S", _LIBRARIES]
    subprocess.run(command, input=json.dumps(request, default=str), text=True, check=True)


def _sm_90_units(wheel):
    """Return the fat binaries of a wheel that have kernels for sm_90, each with that image."""
    return [
        (bundle, image)
        for bundle in DeviceCode(wheel)._bundles
        for image in bundle.images
        if image.arch == "sm_90" and image._kernel_names
    ]


def export():
    """Write the sm_90 builds, and real cubins from each release's nvJPEG and from bitsandbytes."""
    shutil.rmtree(EXPORTED, ignore_errors=True)
    EXPORTED.mkdir(parents=True)
    for release in RELEASES:
        for path in files(release).glob("sm_90-*"):
            shutil.copy(path, EXPORTED / f"{release.name}-{path.name.removeprefix('sm_90-')}")
        bundle, image = min(_sm_90_units(release.wheel("nvjpeg")), key=lambda unit: unit[1].size)
        path = EXPORTED / f"{release.name}-library-nvjpeg.fatbin"
        path.write_bytes(bundle.checked_bytes(image))
    units = _sm_90_units(vendor.wheel(BITSANDBYTES))
    stale = [image for bundle, image in units if "cuda121" in bundle.origin]
    path = EXPORTED / "12.1-library-bitsandbytes.cubin"
    path.write_bytes(max(stale, key=lambda image: image.size).data)
    COMPLETE.touch()
    sizes = [path.stat().st_size for path in EXPORTED.iterdir()]
    print(f"{len(sizes)} files, {sum(sizes) / (1 << 20):.1f} MiB, in {EXPORTED}")


if __name__ == "__main__":
    export()
