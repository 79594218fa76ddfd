"""Finds the files of an installed package without importing it, which might need a GPU."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import re
from pathlib import Path


def locate_package(name: str) -> list[Path]:
    """The folders and files for an import name (`torch`) or a name for pip (`cupy-cuda12x`)."""
    if not re.fullmatch(r"\w[\w.-]*", name):
        return []
    return _by_import_name(name) or _by_distribution(name)


def _by_import_name(name: str) -> list[Path]:
    # Given a dotted name, find_spec would import the parents.
    top, *children = name.split(".")
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return []
    if spec is None or not all(children):
        return []
    places = spec.submodule_search_locations or [spec.origin or ""] * spec.has_location
    paths = [Path(place) for place in places if place]
    endings = ["", *importlib.machinery.EXTENSION_SUFFIXES]
    for child in children:
        paths = [path / f"{child}{ending}" for path in paths for ending in endings]
    return [path for path in paths if path.exists()]


def _by_distribution(name: str) -> list[Path]:
    import importlib.metadata  # Slow to import, and seldom needed.

    try:
        files = importlib.metadata.distribution(name).files or []
    except importlib.metadata.PackageNotFoundError:
        return []
    return [Path(str(file.locate())) for file in files]
