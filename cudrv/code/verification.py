"""A verdict that has also opened the images that it chose, so that damage is not called fine."""

from __future__ import annotations

from collections.abc import Sequence

from cudrv.code.bundle import Bundle
from cudrv.code.selection import Target
from cudrv.code.verdict import Verdict
from cudrv.errors import InvalidCodeError

MAX_BYTES_VERIFIED = 16 << 20


def verified_verdict(
    bundles: Sequence[Bundle],
    target: Target,
    unreadable: Sequence[str] = (),
    limit: float = MAX_BYTES_VERIFIED,
) -> tuple[Verdict, int]:
    """The verdict, and how many chosen images were past `limit` bytes and so stayed unopened."""
    verdict = Verdict(bundles, target, unreadable)
    damage, unopened = [], 0
    for image in filter(None, verdict.selected):
        if image.size > limit:
            unopened += 1
            continue
        limit -= image.size
        try:
            image._check_for_loading(keep=False)
        except InvalidCodeError as error:
            damage.append(str(error))
    return (Verdict(bundles, target, (*unreadable, *damage)) if damage else verdict), unopened
