"""Stands in for pytest in a test's own process, where importing it would double the start's cost.

Marks mean nothing there. Any other name, such as `raises`, imports the real pytest.
"""

import importlib
import sys


class _Mark:
    def __getattr__(self, name):
        return self

    def __call__(self, *args, **keywords):
        is_decorating = len(args) == 1 and callable(args[0])
        return args[0] if is_decorating else self


mark = _Mark()


def install():
    sys.modules["pytest"] = sys.modules[__name__]


def __getattr__(name):
    if name.startswith("__"):  # An import asks for `__path__`.
        raise AttributeError(name)
    if sys.modules["pytest"] is sys.modules[__name__]:
        del sys.modules["pytest"]
    return getattr(importlib.import_module("pytest"), name)
