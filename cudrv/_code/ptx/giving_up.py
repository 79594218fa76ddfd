"""The exceptions on which a reading of a kernel gives up, and claims nothing."""

from cudrv._code.ptx.values import TooComplex

# Text that the assembler would refuse can break what the passes assume of an instruction. That must
# cost a check at most, and never a launch. The tests narrow this, so that it hides no fault.
ERRORS: tuple[type[Exception], ...] = (
    *(TooComplex, RecursionError, LookupError, ValueError),
    *(ArithmeticError, AssertionError, AttributeError, TypeError),
)
