"""Imports run one way. Those inside functions count, and so do those for annotations."""

import ast
import functools

from tests.support.cache import ROOT


def _imported_names(node, package):
    """Yield the dotted name of all that `node` imports."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        base = package.rsplit(".", node.level - 1)[0] if node.level else None
        yield from (".".join(filter(None, [base, node.module, a.name])) for a in node.names)
    elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
        yield from (name.value for name in node.args[:1] if isinstance(name, ast.Constant))
    for child in ast.iter_child_nodes(node):
        yield from _imported_names(child, package)


@functools.cache
def _imports():
    """Return each module's imports: cudrv's modules, and the top names of other packages."""
    names = {}
    for path in ROOT.glob("cudrv/**/*.py"):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        tree = ast.parse(path.read_text(encoding="utf-8"))
        found = set(_imported_names(tree, module.rpartition(".")[0]))
        names[module.removesuffix(".__init__")] = found - {"cudrv.__version__"}
    names["cudrv"] = set()  # It lists every public name, and imports each on first use.
    # `Param.dtype` imports NumPy, but only when it is asked for.
    names["cudrv._code.binary.params"] -= {"numpy", "cudrv._code.cxx.dtypes.numpy_dtype"}
    known = {*names, "cudrv._declarations", "cudrv._gpu.core._core"}  # A build makes these two.

    def module_of(name):
        return name if name in known or "." not in name else module_of(name.rpartition(".")[0])

    return {module: set(map(module_of, found)) for module, found in names.items()}


def _reached(modules):
    reached, pending = set(), list(modules)
    while pending:
        new = _imports().get(pending.pop(), set()) - reached
        reached |= new
        pending += new
    return reached


def test_no_module_goes_round_the_rules_through_the_public_names():
    assert [module for module, names in _imports().items() if "cudrv" in names] == []


def test_no_private_module_is_in_a_cycle():
    private = [module for module in _imports() if "._" in module or module == "cudrv.errors"]
    assert len(private) > 100
    assert [module for module in private if module in _reached([module])] == []


def test_the_offline_half_never_reaches_the_driver_or_numpy():
    halves = ("cudrv._code", "cudrv._util", "cudrv.device_code")
    reached = _reached(module for module in _imports() if module.startswith(halves))
    assert "cudrv.errors" in reached
    assert [name for name in reached if name.startswith(("cudrv._gpu", "cudrv.driver"))] == []
    users = [name for name in reached if "numpy" in _imports().get(name, ())]
    on_demand = {"cxx.dtypes", "ptx.lockstep", "ptx.relays"}
    assert {name.removeprefix("cudrv._code.") for name in users} <= on_demand


def test_no_two_files_have_the_same_name():
    names = [path.name for path in ROOT.glob("cudrv/**/*.py") if path.name != "__init__.py"]
    assert [name for name in names if names.count(name) > 1] == []


def test_every_kind_of_import_is_seen():
    source = """
import a.b
from .c import d
if TYPE_CHECKING:
    import h
else:
    import e
def lazy():
    from .. import f
    importlib.import_module("g")
"""
    assert set(_imported_names(ast.parse(source), "p.q")) == {
        "a.b",
        "p.q.c.d",
        "e",
        "p.f",
        "g",
        "h",
    }
