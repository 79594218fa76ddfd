"""Each kind of install works in a fresh environment outside the checkout, and runs the demo.

`make test-installs` first builds dist/, which these tests read. It names the two interpreters in
CUDRV_TEST_PYTHON and CUDRV_TEST_NEWEST_PYTHON.
"""

import os
import platform
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile

import pytest

import cudrv
from tests.support.cache import ROOT, built_once
from tests.support.nvidia import run
from tests.support.scripts import driver_environment

pytestmark = pytest.mark.install

PYTHON = os.environ.get("CUDRV_TEST_PYTHON") or sys.executable
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
NO_COMPILER = {"CC": "/no/such/compiler"}
QUICK_CC = {"CC": """sh -c 'exec cc "$@" -O0' cc"""}  # A project's own flags come after CFLAGS.
MACHINE = platform.machine()
CORE = "cudrv/_gpu/core/_core.abi3.so"
RELEASE = {
    "sdist": ".tar.gz",
    "manylinux": f"-cp311-abi3-manylinux2014_{MACHINE}.manylinux_2_17_{MACHINE}.whl",
    "pure": "-py3-none-any.whl",
}

LAUNCH = """
import sys, cudrv
assert cudrv.__file__.startswith(sys.prefix), cudrv.__file__
ptx = ".version 8.0\\n.target sm_80\\n.address_size 64\\n.visible .entry k(.param .f32 a) { ret; }"
cudrv.Context(0).load_module(ptx).load_function("k").launch(cudrv.LaunchConfig(1, 32), 2.0)
assert "cudrv._declarations" in sys.modules and "pycparser" not in sys.modules
print(cudrv.launcher())
"""
# On Python 3.11, a call that took no reference to None or a bool would use up its count here.
MANY_LAUNCHES = """
import ctypes, os, cudrv
driver, log = ctypes.CDLL(os.environ["CUDRV_LIBCUDA"]), ctypes.create_string_buffer(1 << 20)
def take_lines(which):
    size = driver.rec_read_log(which, log, ctypes.c_size_t(len(log)), True)
    return log[:size].splitlines()
LAUNCHES, VIOLATIONS, launched = 1, 3, 0
ptx = ".version 8.0\\n.target sm_80\\n.address_size 64\\n.visible .entry k(.param .u64 a) { ret; }"
ctx, config = cudrv.Context(0), cudrv.LaunchConfig(1, 32)
kernel, stream = ctx.load_module(ptx).load_function("k"), ctx.new_stream()
for _ in range(100):
    for _ in range(1000):
        kernel.launch(config, stream.alloc_zeros(8, "int8")[1:], stream=stream)
        stream.record_event().is_complete(), stream.is_complete(), stream.synchronize()
    launched += len(take_lines(LAUNCHES))
    driver.rec_clear_logs()
print(launched, take_lines(VIOLATIONS))
"""
TOOLCHAIN = """
import cudrv
source = 'extern "C" __global__ void store(int* x) { *x = 1; }'
code = cudrv.compile(source, "sm_90")
assert "STG" in code.sass("store")
assert "STG" in code.assemble("sm_90", max_registers=32).sass("store")
part = cudrv.compile(source, "sm_90", nvrtc_options=["-rdc=true"])
assert "STG" in cudrv.link([part], "sm_90").sass("store")
print(*(line.split()[-1] for line in open("/proc/self/maps") if "libnvrtc.so" in line))
"""
USE_PARTICLES = """
import cudrv, particles
right, wrong = (cudrv.Context(0).default_stream.alloc((8, 2), t) for t in ("float32", "float64"))
particles.step(right, right, gravity=(0, -8), dt=0.5)
try:
    particles.step(wrong, right, gravity=(0, -8), dt=0.5)
except TypeError as error:
    print(error)
"""


class Environment:
    """A new virtual environment, with a copy of the examples and no sight of the checkout."""

    def __init__(self, folder, python=PYTHON):
        self.folder, self.bin, self.base = folder, folder / "venv" / "bin", python
        run(python, "-m", "venv", "--without-pip", self.bin.parent)
        shutil.copytree(ROOT / "examples", folder / "examples")

    def run(self, *command, driver="real", env=None):
        ours = ["CUDRV_LAUNCHER", "CUDRV_NO_EXTENSION", "CUDRV_REQUIRE_EXTENSION"]
        unset = dict.fromkeys(["PYTHONPATH", *ours])
        result = subprocess.run(
            command,
            cwd=self.folder,
            env=driver_environment(driver, env=unset | (env or {})),
            capture_output=True,
            text=True,
        )
        if result.returncode:
            raise RuntimeError(f"{command} failed:\n{result.stdout}{result.stderr}")
        return result.stdout.strip()

    def python(self, *args, **choices):
        return self.run(self.bin / "python", *args, **choices)

    def pip(self, *args, env=None):
        self.run(sys.executable, "-m", "pip", "--python", self.bin / "python", *args, env=env)

    def install(self, *args):
        links = [f"--find-links={self._dependencies()}"] if self.base != PYTHON else []
        self.pip("install", "--no-compile", *links, *args)  # Compiling all of NumPy takes seconds.

    def _dependencies(self):
        """Some have no wheel for the newest Python, so build them once, unoptimised."""
        wanted = PYPROJECT["project"]["dependencies"]
        command, key = ["wheel", "--no-cache-dir", *wanted], [wanted, self.python("-VV")]
        return built_once("wheels", key, lambda out: self.pip(*command, "-w", out, env=QUICK_CC))

    def build_wheel(self, source, env=None):
        # From pip's cache, a wheel that one case built would serve another.
        self.pip("wheel", "--no-deps", "--no-cache-dir", "-w", "dist", source, env=env)
        (wheel,) = self.folder.glob("dist/*.whl")
        return wheel

    def check(self, launcher="c"):
        assert self.python("-c", LAUNCH, driver="recording") == launcher
        assert "Recording device 1" in self.run(self.bin / "cudrv", "info", driver="recording")
        assert "axpy" in self.python("examples/demo.py")
        # The recording driver runs no kernel, so the demo gets as far as checking the results.
        with pytest.raises(RuntimeError, match=r"(?s)Launched through .* differ from NumPy's"):
            self.python("examples/demo.py", driver="recording")

    def launch_many(self):
        assert self.python("-c", MANY_LAUNCHES, driver="recording") == "100000 []"


def interpreter(age):
    if age == "oldest":
        return PYTHON
    return os.environ.get("CUDRV_TEST_NEWEST_PYTHON") or pytest.fail("run `make test-installs`")


def released(kind):
    path = ROOT / "dist" / f"cudrv-{cudrv.__version__}{RELEASE[kind]}"
    assert path.is_file(), "run `make wheels`"
    return path


@pytest.fixture
def environment(request, tmp_path):
    yield Environment(tmp_path / "home", interpreter(getattr(request, "param", "oldest")))
    shutil.rmtree(tmp_path / "home")  # With an extra it is large.


@pytest.fixture
def source(tmp_path):
    """A copy of what a commit of the working tree would hold."""
    folder = tmp_path / "source"
    listing = run("git", "-C", ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for name in listing.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder


def members(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return [name for name in archive.namelist() if not re.search(r"\.dist-info/|/$", name)]


@pytest.mark.parametrize(("kind", "libraries"), [("manylinux", {CORE}), ("pure", set())])
def test_a_wheel_holds_the_package_and_nothing_else(source, kind, libraries):
    files = set(source.glob("cudrv/**/*")) - set(source.glob("cudrv/_gpu/core/*.[ch]"))
    shipped = {str(path.relative_to(source)) for path in files if path.is_file()}
    assert set(members(released(kind))) == {*shipped, *libraries, "cudrv/_declarations.py"}
    with zipfile.ZipFile(released(kind)) as wheel:
        stale = [name for name in shipped if wheel.read(name) != (source / name).read_bytes()]
    assert stale == []


def test_the_c_core_needs_only_libc_and_names_no_folder(tmp_path):
    with zipfile.ZipFile(released("manylinux")) as wheel:
        dynamic_section = run("readelf", "--dynamic", wheel.extract(CORE, tmp_path))
    assert re.findall(r"\((NEEDED|RPATH|RUNPATH)\).*\[(.*)]", dynamic_section) == [
        ("NEEDED", "libc.so.6")
    ]


@pytest.mark.parametrize("environment", ["oldest", "newest"], indirect=True)
@pytest.mark.parametrize(("kind", "launcher"), [("manylinux", "c"), ("pure", "python")])
def test_wheel(environment, kind, launcher):
    environment.install(released(kind))
    environment.check(launcher)
    environment.launch_many()


def test_sdist(environment):
    environment.install("--no-cache-dir", released("sdist"))
    environment.check()
    environment.launch_many()


def test_a_wheel_built_from_the_sdist_on_the_newest_python_runs_on_both(environment, tmp_path):
    newest = Environment(tmp_path / "newest", interpreter("newest"))
    wheel = newest.build_wheel(released("sdist"))
    for each in (newest, environment):
        each.install(wheel)
        each.check()
        each.launch_many()


def test_no_compiler(environment, source):
    # A first build leaves its library and a module that is then deleted in build/.
    (source / "cudrv" / "stale.py").touch()
    wheel = environment.build_wheel(source, env=QUICK_CC)
    assert CORE in members(wheel)
    wheel.unlink()
    (source / "cudrv" / "stale.py").unlink()
    wheel = environment.build_wheel(source, env=NO_COMPILER)
    assert [name for name in members(wheel) if name.endswith((".so", "stale.py"))] == []
    environment.install(wheel)
    environment.check(launcher="python")


def test_no_compiler_is_an_error_when_the_extension_is_required(environment, source):
    with pytest.raises(RuntimeError, match=NO_COMPILER["CC"]):
        environment.build_wheel(source, env={**NO_COMPILER, "CUDRV_REQUIRE_EXTENSION": "1"})


def test_git_url(environment, source):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=all"]):
        run(*git, *command)
    environment.install(f"git+{source.as_uri()}")
    environment.check()


@pytest.mark.parametrize("extra", PYPROJECT["project"]["optional-dependencies"])
def test_extra(environment, source, extra):
    environment.install(f"{source}[{extra}]")
    environment.check()
    no_toolkit = {"PATH": "/usr/bin:/bin", "CUDA_HOME": None, "CUDA_PATH": None}
    libraries = environment.python("-c", TOOLCHAIN, env=no_toolkit).split()
    assert libraries
    for library in libraries:
        assert library.startswith(str(environment.folder))
        assert f"libnvrtc.so.{extra.removeprefix('cu')}" in library


def test_the_example_package_keeps_its_checks_with_no_toolchain(environment):
    project = environment.folder / "examples" / "particles"
    saved = project / "particles" / "step.fatbin"
    cudrv.compile(project / "step.cu", [80, 90, 120]).save(saved)
    wheel = environment.build_wheel(project)
    environment.install(released("manylinux"), wheel)
    assert not list(environment.bin.parent.glob("lib/*/site-packages/nvidia"))
    assert "float64" in environment.python("-c", USE_PARTICLES, driver="recording")
    for target in (wheel, "particles"):
        check = environment.bin / "cudrv", "check", target, "--arch=8.0;9.0;12.0", "--no-jit"
        environment.run(*check, driver="none")


def test_oldest_dependencies(environment, source):
    if environment.python("-c", "import sys; print(sys.version_info[:2])") != "(3, 11)":
        pytest.skip("the oldest releases are for the oldest Python, 3.11")
    declared = PYPROJECT["build-system"]["requires"] + PYPROJECT["project"]["dependencies"]
    assert all(">=" in requirement for requirement in declared)
    environment.install(*(requirement.replace(">=", "==") for requirement in declared))
    environment.install("--no-build-isolation", "--no-deps", source)
    environment.check()
