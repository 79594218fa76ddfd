"""The argument rules as one table, for the recording driver and for a GPU.

A row has a kernel of kernels/echo.cu, a value, and what must happen with the C type, with the PTX
type and with the size alone: the bytes that arrive, or `Raises`. Where later columns are left out
they repeat the last. A callable value is called with the context.
"""

import ctypes
import enum
import math
import re
import struct
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

import numpy as np

import cudrv
from tests.support import binaries
from tests.support.cache import ROOT

ECHO = ROOT / "tests" / "kernels" / "echo.cu"
C_TYPES = dict(re.findall(r"^ECHO\w*\((\w+), (.*)\)$", ECHO.read_text(), re.MULTILINE))
# Each way to learn of a parameter, and its column in the table.
ROUTES = {"signature": 0, "mangled": 0, "ptx": 1, "ptx beside cubin": 1, "cubin": 2}
CONFIG = cudrv.LaunchConfig(1, 1)
ADDRESS = object()  # The bytes of the array's address.


class Echoes:
    """The kernels of echo.cu, by each route."""

    def __init__(self, ctx):
        self.ctx = ctx
        cubin = ctx.load_module(binaries.cubin(ctx.arch, source=ECHO))
        self._modules = dict.fromkeys(["signature", "mangled", "cubin"], cubin)
        self._modules["ptx"] = ctx.load_module(binaries.ptx("compute_75", ECHO))
        both = binaries.fatbin(ctx.arch, "compute_75", source=ECHO)
        self._modules["ptx beside cubin"] = ctx.load_module(both)

    def load(self, kernel, route):
        signature = f"unsigned char* out, {C_TYPES[kernel]} value" if route == "signature" else None
        name = f"typed_{kernel}" if route == "mangled" else kernel
        return self._modules[route].load_function(name, signature)


class Raises:
    """Equal to an exception of exactly this type with all these words in its message."""

    def __init__(self, error, *words):
        self.error, self.words = error, words

    def __eq__(self, other):
        return type(other) is self.error and all(word in str(other) for word in self.words)

    def __repr__(self):
        return f"{self.error.__name__}{self.words}"


class Foreign:
    """Another library's view of one of our arrays."""

    def __init__(self, array, read_only=False, **changes):
        self.array, self.ptr = array, array.ptr
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": array.shape,
            "typestr": array.dtype.str,
            "data": (array.ptr, read_only),
            "stream": None,
            **changes,
        }


class Row(NamedTuple):
    kernel: str
    label: str
    value: object
    outcomes: tuple

    def __str__(self):
        return f"{self.kernel}-{self.label}"

    def make(self, ctx):
        return self.value(ctx) if callable(self.value) else self.value

    def expected(self, route, value):
        outcome = self.outcomes[min(ROUTES[route], len(self.outcomes) - 1)]
        if outcome is ADDRESS:
            return pack("Q", value.ctypes.data if isinstance(value, np.ndarray) else value.ptr)
        if isinstance(outcome, Raises):  # Every message names the kernel and the position.
            return Raises(outcome.error, f"{self.kernel}, argument 2 of 2", *outcome.words)
        return outcome(value) if callable(outcome) else outcome


def row(kernel, value, *outcomes):
    label, value = value if isinstance(value, tuple) else (repr(value)[:40], value)
    return Row(kernel, label, value, outcomes)


def pack(layout, *values):
    return struct.pack(f"<{layout}", *values)


def array(dtype, view=lambda whole: whole, label=""):
    def make(ctx):
        return view(ctx.default_stream.alloc((4, 4), dtype))

    return f"{label} {dtype} array".strip(), make


def foreign(dtype, **changes):
    return array(dtype, lambda whole: Foreign(whole, **changes), " ".join(["foreign", *changes]))


def pinned(dtype, view=lambda whole: whole, label=""):
    return f"pinned {dtype} {label}".strip(), lambda ctx: view(ctx.alloc_pinned((4, 4), dtype))


def closed(whole):
    whole.close()
    return whole


def shifted(start):
    return lambda whole: whole.reshape(16)[start:]


def padded_record():
    record = np.zeros((), np.dtype("int8, float64", align=True))
    record["f0"], record["f1"] = 7, 2.5
    return record


def tensor_map(ctx):
    return cudrv.TensorMap(ctx.default_stream.alloc((64, 64), "float32"), (8, 8))


class Halves(ctypes.Structure):
    _fields_ = (("low", ctypes.c_int * 2), ("high", ctypes.c_int * 2))


class Padded(ctypes.Structure):
    _fields_ = (("tag", ctypes.c_int8), ("value", ctypes.c_double))


class Mode(enum.IntEnum):
    EXACT = 1


class Kelvin(np.float32):
    pass


def overflow(*words):
    return Raises(OverflowError, "expected", *words)


def wrong(*words):
    return Raises(TypeError, "expected", "got", *words)


def unknown(offer):
    return wrong("does not record", offer, "signature=")


def unusable(*words):
    return Raises(ValueError, "expected", "got", *words)


FLOAT32_MAX = float(np.finfo("float32").max)
PADDED = pack("b7xd", 7, 2.5)
LARGE = bytes(range(250)) * 16
NOT_PINNED = wrong("not pinned", "clone_htod")

# fmt: off
PYTHON_INTEGERS = [
    row("i32", 7, pack("i", 7), pack("i", 7), unknown("np.int32(7)")),
    row("i32", -(2**31), pack("i", -(2**31)), pack("i", -(2**31)), unknown("np.int32")),
    row("i32", -(2**31) - 1, overflow("-2,147,483,648"), overflow("-2147483649"), unknown("np")),
    row("i32", 2**31, overflow("to 2,147,483,647"), pack("I", 2**31), unknown("np")),
    row("i32", True, pack("i", 1), pack("i", 1), unknown("np.int32")),
    row("u32", -1, overflow("from 0 to"), pack("i", -1), unknown("np")),
    row("u32", 2**32 - 1, b"\xff" * 4, b"\xff" * 4, unknown("np")),
    row("u32", 2**32, overflow("4294967296"), overflow("4,294,967,295"), unknown("np")),
    row("i8", -128, b"\x80", b"\x80", unknown("np.int8(-128)")),
    row("i8", 128, overflow("127"), b"\x80", unknown("np")),
    row("u8", 255, b"\xff", b"\xff", unknown("np.uint8(255)")),
    row("u8", 256, overflow("255"), overflow("255"), unknown("np")),
    row("i16", -2, pack("h", -2), pack("h", -2), unknown("np.int16(-2)")),
    row("u16", 65536, overflow("65,535"), overflow("65,535"), unknown("np.int16(n)")),
    row("i64", -(2**63), pack("q", -(2**63)), pack("q", -(2**63)), unknown("np.int64")),
    row("i64", 2**63, overflow(), pack("Q", 2**63), unknown("np")),
    row("u64", 2**64 - 1, b"\xff" * 8, b"\xff" * 8, unknown("np")),
    row("u64", 2**64, overflow(), overflow(), unknown("np")),
    row("u64", ("10**5000", 10**5000), overflow("bits"), overflow("bits"), unknown("np.int64(n)")),
    row("i128", -(2**100), (2**128 - 2**100).to_bytes(16, "little"), unknown("bytes")),
    row("boolean", True, b"\1", b"\1", unknown("np.bool_(True)")),
    row("boolean", 256, overflow("from 0 to 1"), overflow("to 255"), unknown("np")),
    row("i32", Mode.EXACT, pack("i", 1), pack("i", 1), unknown("np.int32(1)")),
    row("f32", 2, pack("f", 2), pack("f", 2), unknown("np")),
    row("f32", True, pack("f", 1), pack("f", 1), unknown("np")),
    row("f32", 2**24 + 1, pack("f", 2**24), pack("f", 2**24), unknown("np")),
    row("f32", 10**39, overflow("float32"), overflow("float32"), unknown("np")),
    row("f64", 2**70, pack("d", 2.0**70), pack("d", 2.0**70), unknown("np")),
    row("f64", ("10**400", 10**400), overflow("float64"), overflow("float64"), unknown("np")),
    row("to_f32", 0x7000, pack("Q", 0x7000), pack("Q", 0x7000), unknown("np")),
    row("to_f32", -1, overflow("from 0"), b"\xff" * 8, unknown("np")),
    row("to_f32", True, wrong("the bool True"), pack("Q", 1), unknown("np")),
    row("padded", 1, unknown("ctypes.Structure")),
]
PYTHON_FLOATS = [
    row("f32", 2.0, pack("f", 2), pack("f", 2), unknown("np.float32(2.0)")),
    row("f32", 0.1, pack("f", 0.1), pack("f", 0.1), unknown("np")),
    row("f32", -0.0, b"\0\0\0\x80", b"\0\0\0\x80", unknown("np")),
    row("f32", 1e-50, bytes(4), bytes(4), unknown("np")),
    row("f32", -math.inf, b"\0\0\x80\xff", b"\0\0\x80\xff", unknown("np")),
    row("f32", math.nan, b"\0\0\xc0\x7f", b"\0\0\xc0\x7f", unknown("np")),
    row("f32", 3.4028235e38, pack("f", FLOAT32_MAX), pack("f", FLOAT32_MAX), unknown("np")),
    row("f32", 1e300, overflow("float32", "1e+300"), overflow("1e+300"), unknown("np")),
    row("f64", 1e300, pack("d", 1e300), pack("d", 1e300), unknown("np.float64(1e+300)")),
    row("f64", Fraction(1, 4), pack("d", 0.25), pack("d", 0.25), unknown("np.float64(x)")),
    row("f64", Decimal("1e400"), overflow("Decimal"), overflow("Decimal"), unknown("np")),
    row("f64", Fraction(10**400), overflow("Fraction"), overflow("Fraction"), unknown("np")),
    row("f16", 1.5, pack("e", 1.5), unknown("np.float16(1.5)")),
    row("f16", 65520.0, overflow("float16"), unknown("np")),
    row("bf16", 1.5, b"\xc0\x3f", unknown("np")),
    row("bf16", 1 + 2**-8 + 2**-40, b"\x81\x3f", unknown("np")),  # Rounding twice gives 1.
    row("bf16", 3.4e38, overflow("bfloat16"), unknown("np")),
    row("i32", 2.0, wrong("an integer", "the float 2.0"), wrong("an integer"), unknown("np")),
    row("to_f32", 2.0, wrong("a device array"), wrong("an integer"), unknown("np")),
    row("c64", 1 - 2j, pack("2f", 1, -2), unknown("np.complex64")),
    row("c128", 1 - 2j, pack("2d", 1, -2), unknown("np.complex128")),
    row("c64", 1e300j, overflow("complex64"), unknown("np")),
    row("f32", 1j, wrong("a real number"), wrong("a real number"), unknown("bytes")),
    row("f32x3", 1.0, wrong("12 bytes")),
]
NUMPY_SCALARS = [
    row("i32", np.int32(-7), pack("i", -7)),
    row("i32", np.int64(7), pack("i", 7), pack("i", 7), wrong("4 bytes", "np.int64(7) of 8")),
    row("i32", np.int64(2**40), overflow(), overflow(), wrong("4 bytes")),
    row("i32", np.uint32(2**31), overflow(), pack("I", 2**31)),
    row("u32", np.int32(-1), overflow(), b"\xff" * 4),
    row("i64", np.int8(-1), b"\xff" * 8, b"\xff" * 8, wrong("8 bytes")),
    row("i32", np.float32(2), wrong("np.float32(2.0)"), wrong("an integer"), pack("f", 2)),
    row("f32", np.int32(2), pack("f", 2), pack("f", 2), pack("i", 2)),
    row("f32", np.float32(0.1), pack("f", 0.1)),
    row("f32", ("subclass", Kelvin(3)), pack("f", 3)),
    row("f32", ("NaN payload", np.uint32(0x7FA00001).view("float32")), pack("I", 0x7FA00001)),
    row("f32", np.float64(2), pack("f", 2), pack("f", 2), wrong("4 bytes", "of 8")),
    row("f32", np.float64(1e300), overflow("np.float64"), overflow(), wrong("4 bytes")),
    row("f32", np.float16(np.inf), b"\0\0\x80\x7f", b"\0\0\x80\x7f", wrong("4 bytes")),
    row("f64", np.float64(0.1), pack("d", 0.1)),
    row("f64", np.float32(0.5), pack("d", 0.5), pack("d", 0.5), wrong("8 bytes")),
    row("f64", np.longdouble("1e400"), overflow(), overflow(), wrong("8 bytes")),
    row("f16", np.float16(1.5), pack("e", 1.5)),
    row("f16", np.float32(1.5), pack("e", 1.5), wrong("2 bytes")),
    row("bf16", np.float16(1.5), b"\xc0\x3f", pack("e", 1.5)),
    row("c64", np.complex64(1 - 2j), pack("2f", 1, -2)),
    row("c64", np.complex128(1 - 2j), pack("2f", 1, -2), wrong("8 bytes")),
    row("c128", np.complex128(1 - 2j), pack("2d", 1, -2)),
    row("boolean", np.True_, b"\1"),
    row("mode", np.int32(1), pack("i", 1)),
    row("to_f32", np.uint64(0x7000), pack("Q", 0x7000)),
    row("to_f32", np.True_, wrong("a device array"), pack("Q", 1), wrong("8 bytes")),
    row("i64", np.timedelta64(5, "s"), wrong(), wrong(), pack("q", 5)),
    row("i32", np.str_("7"), wrong("str_")),
    row("i32", ctypes.c_int(-7), pack("i", -7)),
    row("f32", ctypes.c_double(2), pack("f", 2), pack("f", 2), wrong("4 bytes")),
    row("to_void", ctypes.c_void_p(None), bytes(8)),
]
ARRAYS = [
    row("to_f32", array("float32"), ADDRESS),
    row("to_const_f32", array("float32", shifted(3), "sliced"), ADDRESS),
    row("to_f32", array("float64"), wrong("array of float32", "one of float64"), ADDRESS),
    row("to_i32", array("uint32"), wrong("int32", "uint32"), ADDRESS),
    row("to_f32", array("uint8"), wrong("one of uint8", 'view("float32")'), ADDRESS),
    row("to_f32", array("int8"), wrong("int8"), ADDRESS),
    row("to_f32", array("uint8", lambda a: shifted(1)(a)[:4].view("f4"), "odd"),
        unusable("aligned to 4"), ADDRESS),
    row("to_i8", array("float32"), wrong("array of int8"), ADDRESS),
    row("to_bool", array("bool"), ADDRESS),
    row("to_f16", array("float16"), ADDRESS),
    row("to_f16", array("uint16"), wrong("array of float16"), ADDRESS),
    row("to_bf16", array("float16"), wrong("array of bfloat16"), ADDRESS),
    row("to_c64", array("complex64"), ADDRESS),
    row("to_c64", array("complex128"), wrong("complex64"), ADDRESS),
    row("to_f32x4", array("float32"), ADDRESS),
    row("to_f32x4", array("f4,f4,f4,f4"), ADDRESS),
    row("to_f32x4", array("f4,f4,f4"), wrong("records of 16 bytes"), ADDRESS),
    row("to_f32x4", array("int32"), wrong("float32"), ADDRESS),
    row("to_f32x4", array("float32", shifted(2), "odd"), unusable("aligned to 16"), ADDRESS),
    row("to_void", array("complex128"), ADDRESS),
    row("to_char", array("float64"), ADDRESS),
    row("to_padded", array("int16"), ADDRESS),
    row("to_pointer", array("uint64"), ADDRESS),
    row("to_pointer", array("float32"), wrong("uint64"), ADDRESS),
    row("to_f32", array("float32", closed, "closed"), unusable("closed")),
    row("i32", array("int32"), wrong("an array (DeviceArray)")),
    row("u64", array("uint64"), wrong("an integer", "an array"), ADDRESS),
    row("f64", array("float64"), wrong("a real number"), wrong("a real number"), ADDRESS),
    row("pair", array("int32"), wrong("an array"), ADDRESS),
    row("to_f32", foreign("float32"), ADDRESS),
    row("to_f32", foreign("float64"), wrong("one of float64"), ADDRESS),
    row("to_f32", foreign("float32", strides=(4, 16)), unusable("C-contiguous", "(4, 16)")),
    row("to_f32", foreign("float32", read_only=True), unusable("read-only")),
    row("to_const_f32", foreign("float32", read_only=True), ADDRESS, unusable("writes=")),
    row("i32", foreign("int32"), wrong("an array (Foreign)")),
    row("to_f32", pinned("float32"), ADDRESS),
    row("to_f32", pinned("float64"), wrong("one of float64"), ADDRESS),
    row("to_f32", pinned("float32", np.transpose, "transposed"), unusable("C-contiguous")),
    row("to_f32", ("host array", np.zeros(4, "float32")), NOT_PINNED),
    row("to_f32", ("ctypes array", (ctypes.c_float * 2)(1, 2)), wrong("CPU memory", "clone_htod")),
    row("f32", np.array(2.0), wrong("item()"), wrong("item()"), wrong("an array")),
    row("f32x3", ("host array", np.zeros(3, "float32")), wrong("tolist()"), wrong("tobytes()")),
]
NULLS = [
    row("to_f32", None, bytes(8)),
    row("u64", None, wrong("Only a pointer"), bytes(8)),
    row("f64", None, wrong("None"), wrong("None"), bytes(8)),
    row("i32", None, wrong("None")),
]
RECORDS = [
    row("padded", ("0-d record", padded_record()), PADDED),
    row("padded", ("record", padded_record()[()]), PADDED),
    row("padded", ("structure", Padded(7, 2.5)), PADDED),
    row("padded", ("bytes", PADDED), PADDED),
    row("padded", ("unpadded", np.zeros((), "int8, float64")), wrong("16", "of 9", "align=True")),
    row("pair", ("big-endian", np.array((1, 2), ">i4, >i4")), pack("2i", 1, 2)),
    row("pair", ("objects", np.zeros((), [("item", object)])), wrong("Python objects")),
    row("f32x3", ("record", np.array((1, 2, 3), "f4, f4, f4")), pack("3f", 1, 2, 3)),
    row("f32x3", ("ctypes array", (ctypes.c_float * 3)(1, 2, 3)), pack("3f", 1, 2, 3)),
    row("i32x4", ("record", np.array((1, 2, 3, -4), "i4, i4, i4, i4")), pack("4i", 1, 2, 3, -4)),
    row("i32x4", ("structure", Halves((1, 2), (3, 4))), pack("4i", 1, 2, 3, 4)),
    row("i32", b"\1\2\3\0", b"\1\2\3\0"),
    row("i32", b"\1\2\3", wrong("4 bytes", "a bytes object of 3")),
    row("large", ("bytes", LARGE), LARGE),
    row("map", ("map", tensor_map), lambda made: made._bytes),
    row("padded", ("map", tensor_map), wrong("16 bytes", "a TensorMap of 128")),
    row("f32", "2.0", wrong("a str")),
    row("to_f32", [1.0, 2.0], wrong("a list")),
]
# fmt: on
TABLE = [*PYTHON_INTEGERS, *PYTHON_FLOATS, *NUMPY_SCALARS, *ARRAYS, *NULLS, *RECORDS]


def attempt(launch, arrived):
    """The bytes that `arrived()` finds after `launch()`, or the error for a refused argument."""
    try:
        launch()
    except (TypeError, ValueError, OverflowError) as error:
        return error.with_traceback(None)
    return arrived()


def check_row(echoes, case, out, arrived):
    """Hold every route to the row, directly and through a builder. `arrived(size)` reads back."""
    value = case.make(echoes.ctx)
    for route in ROUTES:
        found = _outcomes(echoes.load(case.kernel, route), out, value, arrived)
        expected = case.expected(route, value)
        assert found == [expected] * len(found), f"by {route}: {found}, not {expected!r}"


def _outcomes(function, out, value, arrived):
    def direct():
        function.launch(CONFIG, out, value)

    def built():
        function.launch_builder().args(out, value).launch(CONFIG)

    # An array's first launch goes through the reference.
    launches = direct, direct, built
    return [attempt(each, lambda: arrived(function.params[1].size)) for each in launches]
