"""A verdict in words, of bounded length however large the file is."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from cudrv.code.arch import Arch, describe_driver, dotted, release_of_ptx
from cudrv.code.demangling import demangle
from cudrv.code.findings import Finding
from cudrv.code.gencode import machine_code_flag
from cudrv.code.image import Image
from cudrv.code.remedies import Remedy, driver_note
from cudrv.code.selection import Target
from cudrv.code.text import shorten

_MAX_GROUPS = 6
_MAX_NAMES = 5
_MAX_IMAGES = 24
_KIND_NAMES = {"cubin": "machine code", "ptx": "PTX", "ltoir": "LTO-IR", "tileir": "Tile IR"}


def explain(
    findings: Sequence[Finding],
    failing: Sequence[Finding],
    unreadable: Sequence[str],
    target: Target,
    runs: bool,
    remedy: Remedy,
) -> str:
    """Give the answer on the first line, then the reasons, then the advice."""
    selected = [finding.selected for finding in findings if finding.selected]
    unknown = [finding for finding in findings if finding.status == "unknown"]
    unread = [*unreadable, *(finding.damage for finding in unknown if finding.damage)]
    where = str(target.arch) + (f" with a CUDA {dotted(target.cuda)} driver" if target.cuda else "")
    if runs:
        jit = any(image.kind == "ptx" for image in selected)
        answer = f"Runs on {where}, " + ("after PTX is compiled at load." if jit else "as it is.")
    elif failing and len(findings) > 1:
        about = "" if all(finding.kernel_names is not None for finding in failing) else "up to "
        answer = (
            f"Does not run on {where}: no image fits in {about}{len(failing):,} of "
            f"{len(findings):,} fat binaries."
        )
    elif failing:
        answer = f"Does not run on {where}: no image fits."
    elif unknown or unread:
        answer = f"Cannot tell whether it runs on {where}."
    else:
        answer = f"Does not run on {where}: it has no loadable device code."
    paragraphs = [
        "\n".join([answer, *_choices(selected, len(findings))]),
        *_failures([*failing, *(finding for finding in unknown if not finding.damage)]),
        "\n  ".join(["Could not be read:", *_first(unread, len(unread), 400)]) if unread else "",
        "\n".join(remedy.steps),
        "\n".join(_notes(findings, failing, selected, target)),
    ]
    return "\n\n".join(filter(None, paragraphs))


def _label(image: Image) -> str:
    return f"{image.arch} {_KIND_NAMES.get(image.kind, 'image')}"


def _fat_binaries(count: int) -> str:
    return f"{count:,} fat {'binary' if count == 1 else 'binaries'}"


def _choices(selected: Sequence[Image], total: int) -> Iterator[str]:
    for label, count in Counter(map(_label, selected)).most_common(_MAX_IMAGES):
        yield f"  The driver takes {label}" + (
            f" from {_fat_binaries(count)}." if total > 1 else "."
        )


def _first(items: Sequence[str], total: int, width: int = 200) -> list[str]:
    shown = [shorten(item, width) for item in items[:_MAX_NAMES]]
    return shown + [f"and {total - len(shown):,} more"] * (total > len(shown))


def _failures(findings: Sequence[Finding]) -> Iterator[str]:
    """One paragraph for all the fat binaries that fail in the same way."""
    groups: dict[tuple[str, ...], list[Finding]] = {}
    for finding in findings:
        reasons = (f"{_label(image)} {why.reason}" for image, why in finding.obstacles)
        groups.setdefault(tuple(dict.fromkeys(reasons)), []).append(finding)
    listed = list(groups.items())
    for lines, group in listed[:_MAX_GROUPS]:
        others = f" and {len(group) - 1:,} more like it" if group[1:] else ""
        heading = f"{shorten(group[0].bundle.origin)}{others}:"
        missing = [] if any(i.kind == "ptx" for i in group[0].bundle.images) else ["it has no PTX"]
        more = [f"and {len(lines) - _MAX_IMAGES:,} more images"] * (len(lines) > _MAX_IMAGES)
        yield "\n  ".join([heading, *lines[:_MAX_IMAGES], *more, *missing, *_kernels(group)])
    if rest := sum(len(group) for _, group in listed[_MAX_GROUPS:]):
        yield f"And {_fat_binaries(rest)} with other sets of images; `--json` lists them all."


def _kernels(group: Sequence[Finding]) -> Iterator[str]:
    symbols = list(dict.fromkeys(name for finding in group for name in finding.kernel_names or ()))
    unopened = sum(finding.kernel_names is None for finding in group)
    if symbols:
        yield "kernels affected:"
        names = [demangle(symbol) for symbol in symbols[:_MAX_NAMES]]
        yield from (f"  {name}" for name in _first(names, len(symbols)))
    if unopened:
        yield f"the kernels of {_fat_binaries(unopened)} were not read; `cudrv kernels` lists them"


def _notes(
    findings: Sequence[Finding],
    failing: Sequence[Finding],
    selected: Sequence[Image],
    target: Target,
) -> Iterator[str]:
    statuses = Counter(finding.status for finding in set(findings) - set(failing))
    if versions := [image.version for image in selected if image.kind == "ptx"]:
        if target.force_ptx:
            yield "PTX is forced (CUDA_FORCE_PTX_JIT=1 or force_ptx), so machine code is ignored."
        elif not failing:
            yield (
                "The first load is slow; the driver then caches the result. To avoid that, build "
                f"with {machine_code_flag(Arch(target.arch.sm))}"
            )
        if target.cuda is None:
            needed = describe_driver(release_of_ptx(max(versions)))
            yield f"The PTX is ISA {dotted(max(versions))}, which needs {needed}."
    if failing and selected:
        yield "The rest runs. A library that chooses its kernels by GPU may never launch these."
    if count := statuses["relocatable"]:
        yield (
            f"Relocatable code (-rdc) in {_fat_binaries(count)} fits this GPU, but loads only "
            "after a device link, with cudrv.link or `nvcc -dlink`."
        )
    if count := statuses["no kernels"]:
        yield f"Left out: {_fat_binaries(count)} with no kernels."
    if note := driver_note(target):
        yield note
