"""The exceptions and the warning that cudrv raises. All of them can be pickled."""

from __future__ import annotations

from contextvars import ContextVar

TYPE_CHECKING = False  # Importing `typing` would double the time of `import cudrv`.


class Error(Exception):
    """The base class of cudrv's own exceptions."""


class DriverUnavailableError(Error):
    """There is no driver or no GPU, the driver is too old, or the process was forked after use."""


class DriverError(Error):
    """A driver call failed.

    `code` is the `CUresult`, `name` its name in `cuda.h`, and `call` the function that returned it.
    """

    def __init__(self, message: str, code: int = 0, name: str = "", call: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.name = name
        self.call = call


class OutOfMemoryError(DriverError, MemoryError):
    """There is not enough device memory, or pinned host memory, for an allocation."""

    def __reduce__(self) -> tuple[object, ...]:
        # MemoryError's own reduction would drop the attributes.
        return type(self), self.args, self.__dict__


class LaunchError(DriverError):
    """The launch config exceeds a limit, or breaks a requirement, of the kernel or the device."""


class DeviceFaultError(DriverError):
    """A kernel faulted. This is a sticky error: the process must restart to use the GPU again."""


class CompileError(Error):
    """A compiler, assembler or linker rejected the code. `log` is its complete output."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


class InvalidCodeError(Error, ValueError):
    """The input is not device code, is corrupt, or exceeds one of the documented limits."""


class SymbolNotFoundError(Error, LookupError):
    """The code has no kernel or global of that name, or a C++ name matches several."""


class ToolNotFoundError(Error):
    """One of NVIDIA's tools is needed and is not installed. The message says what to install."""


class OutOfBoundsError(Error, IndexError):
    """A kernel would go outside an array or, under `Context.check_bounds`, did so.

    `argument` is the index of the argument. `elements` holds the first and the last index outside
    the bounds, which is negative before the array's start. `is_write`, `block` and `thread`
    describe one such access, and `location` is its "name:line". Each is `None` if it is not known.
    """

    # Older pickles lack these.
    is_write: bool | None = None
    block: tuple[int, ...] | None = None
    thread: tuple[int, ...] | None = None
    location: str | None = None

    def __init__(
        self,
        message: str,
        argument: int | None = 0,
        elements: tuple[int, int] | None = (0, 0),
        is_write: bool | None = None,
        block: tuple[int, ...] | None = None,
        thread: tuple[int, ...] | None = None,
        location: str | None = None,
    ) -> None:
        super().__init__(message)
        self.argument, self.elements, self.is_write = argument, elements, is_write
        self.block, self.thread, self.location = block, thread, location


class OptionIgnoredWarning(UserWarning):
    """The assembler overrode an option, or a launch left out one that its kernel cannot use."""


# A worker thread has no frame of the user's, so it leaves its warnings to the thread that waits.
postponed_warnings: ContextVar[list[tuple[str, type[Warning]]] | None] = ContextVar(
    "postponed_warnings", default=None
)


def warn_at_caller(message: str, category: type[Warning]) -> None:
    """Warn at the line of the user's code that called into cudrv."""
    import sys
    import warnings

    if (postponed := postponed_warnings.get()) is not None:
        postponed.append((message, category))
        return
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "cudrv":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name != "NoKernelImageError":  # Pickles of formats 1 and 2 look for it here.
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(__import__("cudrv"), name)
