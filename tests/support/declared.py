"""What cdefs/ declares."""

import re

from tests.support.cache import ROOT

CDEFS = ROOT / "cdefs"


def declared_exports():
    """Return the names of the driver's functions in cdefs/."""
    text = "".join(path.read_text() for path in sorted(CDEFS.glob("*.h")))
    return re.findall(r"^CUresult (\w+)\(", text, re.MULTILINE)
