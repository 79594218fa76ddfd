"""The host's cost of each public call, beside C and the peers. Needs a GPU.

A row is marked "over" if it costs over 1 µs more than its fastest peer, or exceeds its own limit.
"""

import argparse
import contextlib
import gc
import os
import re
import sys

import numpy as np

import cudrv
from benchmarks.calls import BURST, TABLES, Names
from benchmarks.harness import c_loop, figure, print_head, print_row, python_loop, take_turns

ROUNDS, BURST_SECONDS, ROW_SECONDS = 21, 0.001, 0.12
MARGIN_US = 1
PEERS = {"CuPy": "CuPy", "PyTorch": "PyTorch", "core": "cuda.core"}
# Each peer works on a non-blocking stream of its own, as cudrv does.
PEER_STREAMS = {"CuPy": "cupy_stream", "PyTorch": "torch.cuda.stream(torch_stream)"}
PLAIN_LAUNCH = "launch(f, s, r, x, y)"


def _for_c(value):
    if isinstance(value, np.ndarray):
        return value.ctypes.data
    return value.ptr if isinstance(value, cudrv.DeviceArray) else getattr(value, "handle", value)


def _loop(who, statement, block, names):
    if who in ("C", "plain"):
        function, arguments = statement.removesuffix(")").split("(", 1)
        loop = c_loop(function, *map(_for_c, names.evaluate(f"[{arguments}]")))
    else:
        loop = python_loop(statement, names.used_by(statement))

    def within_block(count):
        with names.evaluate(block):
            return loop(count)

    return within_block if block else loop


def _burst_size(loop, most, settle):
    """Warm a contender up, and return how many of its calls take about `BURST_SECONDS`."""
    if most == 1:
        return 1
    count = 1
    loop(count)
    for _ in range(2):
        settle()
        count = max(1, min(most, int(BURST_SECONDS * count / loop(count))))
    return count


class Bench:
    """Times rows. Whatever fails is reported and left out, and is listed in `failures`."""

    def __init__(self, names, *, peers=(), rounds=ROUNDS):
        self.names, self.peers, self.rounds, self.failures = names, peers, rounds, []
        self.ctx = names.evaluate("ctx")

    def prepare_process(self, peers):
        """Start the peers whatever rows follow, since an imported one can change cudrv's path."""
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        for peer in peers:
            with self._reporting(peer):
                self.names.evaluate(PEER_STREAMS.get(peer, "core_stream"))
        gc.freeze()  # One full collection of the peers' modules would outlast a row.

    @contextlib.contextmanager
    def _reporting(self, what):
        try:
            yield
        except Exception as error:
            self.failures.append(what)
            print(f"FAILED {what}: {type(error).__name__}: {error}", file=sys.stderr, flush=True)

    def measure(self, title, row, *, is_launch=False):
        """The microseconds of each of the row's contenders."""
        entrants = {who: row for who in ("cudrv", "baseline", "C", *self.peers) if who in row}
        if is_launch:
            entrants["C"] = {"C": PLAIN_LAUNCH} | row
            if {"C", "within"} & set(row):
                entrants["plain"] = {"plain": PLAIN_LAUNCH}
        loops, counts, settle = {}, {}, self.ctx.synchronize
        with self._reporting(title), contextlib.ExitStack() as stack:
            for who, entry in entrants.items():
                # C reads its stream's handle, which would make cudrv's work on it dearer.
                own_stream = {"s": "known"} if who in ("C", "plain") else {}
                names = stack.enter_context(self.names.for_row(own_stream | entry.get("given", {})))
                with self._reporting(f"{title}, {who}"):
                    block = (PEER_STREAMS | entry.get("within", {})).get(who)
                    loop = _loop(who, entry[who], block, names)
                    settle()
                    counts[who] = _burst_size(loop, row.get("burst", BURST), settle)
                    loops[who] = loop
            return take_turns(loops, counts, self.rounds, settle, time_limit=ROW_SECONDS)
        return {}


def comparison(row, times):
    """The cells that give the fastest peer and the mark, and whether the row is over."""
    ours = times.get("cudrv", 0)
    if "baseline" in times:
        ratio = ours / times["baseline"]
        rival = f"{figure(times['baseline'])} (on the tensors, ratio {ratio:.2f})"
        return rival, ratio > row["limit"]
    if peers := [(times[who], name) for who, name in PEERS.items() if who in times]:
        fastest, name = min(peers)
        return f"{figure(fastest)} ({name})", ours > fastest + MARGIN_US
    return "", False


def selected(pattern):
    """The tables, with only the rows whose table, title or statement matches the pattern."""
    matches = re.compile(pattern, re.IGNORECASE).search
    tables = {
        table: {
            title: row
            for title, row in rows.items()
            if any(map(matches, (table, title, row["cudrv"])))
        }
        for table, rows in TABLES.items()
    }
    return {table: rows for table, rows in tables.items() if rows}


def print_tables(bench, tables):
    """Print the tables, and return each row's times, table by table."""
    found, over = {table: {} for table in tables}, 0
    core = "" if cudrv.launcher() == "c" else " with the Python core"
    for table, rows in tables.items():
        is_launch = table == "Launches"
        ratio = ["Ratio to a C launch"] if is_launch else []
        print_head(table + core, "cudrv, µs", "C, µs", *ratio, "Fastest peer, µs", "Target")
        for title, row in rows.items():
            times = found[table][title] = bench.measure(title, row, is_launch=is_launch)
            ours, plain = times.get("cudrv"), times.get("plain", times.get("C"))
            ratio = [ours / plain if ours and plain else ""] if is_launch else []
            rival, is_over = comparison(row, times)
            mark = "**over**" if is_over else ""
            print_row(title, ours or "failed", times.get("C", ""), *ratio, rival, mark)
            over += is_over
    count = sum(map(len, tables.values()))
    print(f"\n{bench.ctx.name}: {over} of {count} rows are over. {len(bench.failures)} failed.")
    return found


def main(pattern="", *, with_peers=True):
    """Print the tables, and return the device's name, the times and the failures."""
    if not (tables := selected(pattern)):
        sys.exit(f"No row matches {pattern!r}. The rows are in benchmarks/calls/.")
    with Names.shared() as names:
        bench = Bench(names, peers=PEERS if with_peers else ())
        bench.prepare_process(bench.peers)
        return bench.ctx.name, print_tables(bench, tables), bench.failures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "pattern",
        nargs="?",
        default="",
        help="a regular expression for a table, title or statement",
    )
    parser.add_argument("--no-peers", action="store_true", help="time only cudrv and C")
    options = parser.parse_args()
    sys.exit(bool(main(options.pattern, with_peers=not options.no_peers)[-1]))
