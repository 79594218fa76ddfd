"""`Module`: device code loaded into a context."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from numpy.typing import DTypeLike

from cudrv.array import DeviceArray, whole_array
from cudrv.code.bundle import Bundle
from cudrv.code.image import Image
from cudrv.code.names import find_symbol
from cudrv.code.params import resolve_params
from cudrv.code.selection import jit_environment, select_image
from cudrv.code.text import shorten
from cudrv.device_code import DeviceCode, Source
from cudrv.driver.calls import start_driver
from cudrv.driver.context_state import ContextState
from cudrv.driver.resource import Closable
from cudrv.errors import SymbolNotFoundError
from cudrv.function import Function
from cudrv.launch.kernel import Kernel
from cudrv.loading.plan import plan_load
from cudrv.memory.elements import element_of
from cudrv.toolchain.options import NO_OPTIONS, Options
from cudrv.unit import Unit

if TYPE_CHECKING:
    from cudrv.toolchain.options import OptionArgs


class _Library:
    """Some code's fat binaries, each loaded when something in it is first asked for."""

    def __init__(self, context: ContextState, code: DeviceCode, options: Options) -> None:
        self.context = context
        self.code = code
        self.options = options
        # Relocatable code loads only where there is nothing else, so that the refusal explains it.
        self.bundles: Sequence[Bundle] = code._bundles
        if len(self.bundles) > 1:
            linked = [bundle for bundle in self.bundles if not bundle.relocatable]
            self.bundles = linked or self.bundles[:1]
        self.units: dict[Bundle, Unit] = {}
        if len(self.bundles) == 1:
            self.unit(self.bundles[0])

    def unit(self, bundle: Bundle) -> Unit:
        """The bundle, loaded."""
        if bundle not in self.units:
            plan = plan_load(self.code, bundle, self.context.arch, start_driver(), self.options)
            self.units.setdefault(bundle, Unit(self.context, plan))
        return self.units[bundle]

    def find(
        self, name: str, what: str, names_in: Callable[[Image], Sequence[str]]
    ) -> tuple[Unit, str]:
        """The loaded bundle that has a kernel or a global, and the symbol."""
        if not isinstance(name, str):
            raise TypeError(f"A {what}'s name is a str, not {type(name).__name__}.")
        name = self.code._lowered.get(name, name)
        homes: dict[str, list[Bundle]] = {}
        for bundle in self.bundles:
            for symbol in self.symbols(bundle, names_in):
                homes.setdefault(symbol, []).append(bundle)
        symbol = find_symbol(name, homes, what)
        # A template may be instantiated in several, not all of them for this GPU.
        candidates = homes[symbol]
        return self.unit(next(filter(self._chosen, candidates), candidates[0])), symbol

    def symbols(self, bundle: Bundle, names_in: Callable[[Image], Sequence[str]]) -> Sequence[str]:
        """The names in the image that this GPU takes, or else in the newest that has any."""
        if chosen := self._chosen(bundle):
            return names_in(chosen)
        return next(filter(None, map(names_in, bundle.newest_first)), ())

    def _chosen(self, bundle: Bundle) -> Image | None:
        if bundle in self.units:
            return self.units[bundle].plan.image
        force_ptx, disable_jit = jit_environment()
        return select_image(
            bundle.images,
            self.context.arch,
            start_driver(),
            force_ptx=force_ptx or bool(self.options),
            disable_jit=disable_jit,
        )


def _kernel_names(image: Image) -> Sequence[str]:
    return image._kernel_names


def _global_names(image: Image) -> Sequence[str]:
    return image._global_names


class Module(Closable):
    """Device code loaded into a context. `Context.load_module` makes one.

    Code with one fat binary loads at once. A library with several loads each when one of its
    kernels or globals is first asked for.
    """

    _send_instead = "Send module.code, a DeviceCode, and load that in the other process."

    def __init__(self, context: ContextState, code: DeviceCode, options: Options) -> None:
        self._code = code
        self._library: _Library | None = _Library(context, code, options)

    @property
    def code(self) -> DeviceCode:
        """The code that was loaded."""
        return self._code

    @property
    def handle(self) -> int:
        """The `CUmodule`, for other libraries. A library of several fat binaries has no one."""
        return self._only_unit("handle").handle.value or 0

    @property
    def function_names(self) -> tuple[str, ...]:
        """The kernels' symbols, sorted."""
        library = self._live()
        listed = (library.symbols(bundle, _kernel_names) for bundle in library.bundles)
        return tuple(sorted({symbol for symbols in listed for symbol in symbols}))

    @property
    def log(self) -> str:
        """What the compiler and the driver said while making what is loaded so far."""
        logs = [self._code.log, *(unit.log for unit in list(self._live().units.values()))]
        return "\n".join(filter(None, logs))

    def image(self, kernel_name: str | None = None) -> Image | None:
        """The image that was chosen for this GPU, or `None` if cudrv cannot tell.

        In a library of several fat binaries, name a kernel to say which.
        """
        if kernel_name is None:
            return self._only_unit("image; name a kernel").plan.image
        return self._live().find(kernel_name, "kernel", _kernel_names)[0].plan.image

    def load_function(self, name: str, signature: str | None = None) -> Function:
        """The kernel with this symbol, or with this C++ name if that is unique.

        `signature`, such as `"float* out, const float* x, int n"`, gives the C types where the
        code does not record them, so that launches check element types and ranges too.
        """
        unit, symbol, kernel = self._find_kernel(name)
        params = resolve_params(
            symbol,
            unit.layout(kernel),
            unit.plan.bundle.ptx_params(symbol),
            signature,
            self._code._signatures.get(symbol),
        )
        return Function(kernel, symbol, params, unit.plan)

    def get_global(self, name: str, dtype: DTypeLike = "uint8") -> DeviceArray:
        """A `__device__` or `__constant__` variable, as a flat array that keeps the module loaded.

        A kernel's use of it by name is not tracked: copy on the kernel's stream, or synchronize.
        """
        element = element_of(dtype)
        unit, symbol = self._live().find(name, "global", _global_names)
        allocation = unit.variable(symbol)
        if allocation is None:
            raise _dropped(symbol, "global")
        count, rest = divmod(allocation.nbytes, element.size)
        if rest:
            raise ValueError(
                f"{shorten(name)} has {allocation.nbytes:,} bytes, which is not a whole number of "
                f"{element.name}, of {element.size} each."
            )
        return whole_array(allocation, (count,), element)

    def close(self) -> None:
        """Let go of the module. It is unloaded once its functions and globals are gone too."""
        self._library = None

    def __repr__(self) -> str:
        library = self._library
        place = "(closed)" if library is None else f"on device {library.context.ordinal}"
        return f"<Module {self._code._name} {place}>"

    def _live(self) -> _Library:
        library = self._library
        if library is None or any(u.handle.value is None for u in list(library.units.values())):
            raise self._closed_error()
        return library

    def _only_unit(self, wanted: str) -> Unit:
        library = self._live()
        bundles = library.bundles
        if len(bundles) > 1:  # Linking adds one with no kernels.
            bundles = [each for each in bundles if library.symbols(each, _kernel_names)]
        if len(bundles) != 1:
            raise ValueError(f"This library has {len(bundles)} fat binaries, so no one {wanted}.")
        return library.unit(bundles[0])

    def _find_kernel(self, name: str) -> tuple[Unit, str, Kernel]:
        library = self._live()
        if len(library.bundles) == 1 and isinstance(name, str) and name.isascii():
            # An exact symbol needs no list of all the kernels.
            unit = library.unit(library.bundles[0])
            image = unit.plan.image
            listed = image._kernel(name) is not None if image else name.isprintable()
            if listed and (kernel := unit.kernel(name)):
                return unit, name, kernel
        unit, symbol = library.find(name, "kernel", _kernel_names)
        if (kernel := unit.kernel(symbol)) is None:
            raise _dropped(symbol, "kernel")
        return unit, symbol, kernel


def _dropped(symbol: str, what: str) -> SymbolNotFoundError:
    return SymbolNotFoundError(
        f"The code declares the {what} {shorten(symbol)}, but the driver has none of that name. "
        "It may be missing from this GPU's image, or have been optimised away as unused."
    )


def load_module(context: ContextState, code: Source, **options: Unpack[OptionArgs]) -> Module:
    """Read or compile `code`, and load it."""
    is_path = isinstance(code, os.PathLike) or (isinstance(code, str) and "\n" not in code)
    if is_path and (path := os.fsdecode(code)).lower().endswith(".cu"):  # type: ignore[arg-type]
        from cudrv.building import compile  # The toolchain is slow to import.

        return Module(context, compile(Path(path), context.arch.name, **options), NO_OPTIONS)
    parsed = Options.parse(**options) if options else NO_OPTIONS
    return Module(context, code if isinstance(code, DeviceCode) else DeviceCode(code), parsed)
