"""NVIDIA's own libraries as realistic inputs. They are fetched once, and never committed."""

import sys
import zipfile

from tests.support.cache import built_once
from tests.support.nvidia import run

LINUX = ("manylinux2014_x86_64", "manylinux_2_24_x86_64", "manylinux_2_27_x86_64")
WINDOWS = ("win_amd64",)


def wheel(requirement, platforms=LINUX, *, among=()):
    """Return the path of the wheel for a pinned requirement.

    pip is slow to start, so it fetches the requirements in `among` at the same time.
    """
    wanted = sorted({requirement, *among})

    def fetch(folder):
        flags = ["--no-deps", "--only-binary=:all:", *(f"--platform={p}" for p in platforms)]
        run(sys.executable, "-m", "pip", "download", *flags, "-d", folder, *wanted)

    name = requirement.partition("==")[0].replace("-", "_")
    (path,) = built_once("wheels", [wanted, platforms], fetch).glob(f"{name}-*.whl")
    return path


def largest_member(requirement, platforms=LINUX):
    """Return the path of the largest file in that wheel, unpacked."""

    def unpack(path):
        with zipfile.ZipFile(wheel(requirement, platforms)) as archive:
            path.write_bytes(archive.read(max(archive.infolist(), key=lambda m: m.file_size)))

    return built_once("largest-member", [requirement, platforms], unpack)


def program(wheel_path, name):
    """Return the path of a program from a wheel's bin/, unpacked."""

    def unpack(path):
        with zipfile.ZipFile(wheel_path) as archive:
            (member,) = (m for m in archive.namelist() if m.endswith(f"/bin/{name}"))
            path.write_bytes(archive.read(member))
        path.chmod(0o755)

    return built_once(name, [str(wheel_path)], unpack)
