"""Files that the tests build once and keep between runs, in .cache/ at the root."""

import fcntl
import hashlib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / ".cache" / "tests"


def built_once(name, key, build):
    """Return the path of a file called `name`, which `build(path)` makes the first time.

    `key` lists all that the file depends on: a `Path` counts by its content, anything else by its
    `repr`. Processes that ask for the same file at once wait for the one that builds it.
    """
    parts = [part.read_bytes() if isinstance(part, Path) else part for part in key]
    folder = CACHE / hashlib.sha256(repr([name, parts]).encode()).hexdigest()[:20]
    path, done = folder / name, folder / ".done"
    if not done.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with open(folder / ".lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not done.exists():
                build(path)
                done.touch()
    return path
