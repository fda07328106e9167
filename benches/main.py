"""Measures rowtap beside its peers, and prints a Markdown table. `benches/run` starts the servers."""

import argparse
from pathlib import Path

import copying
import draining
import following
import growth
import shapes
import streaming
import triggers
from bench import Bench

SECTIONS = {
    section.__name__: section
    for section in [
        triggers.triggers,
        draining.wal2json,
        copying.replication,
        draining.engines,
        draining.snapshot,
        draining.memory,
        growth.idle,
        growth.tables,
        growth.rows,
        streaming.formats,
        copying.destinations,
        shapes.shapes,
        shapes.consumers,
        following.latency,
        following.application,
        following.old_snapshot,
        following.steady,
    ]
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rowtap", required=True)
    parser.add_argument("--scratch", type=Path, required=True)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("sections", nargs="*", help=", ".join(SECTIONS))
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"no section is named {unknown.pop()}")
    bench = Bench(arguments.rowtap, arguments.scratch, arguments.rows, arguments.runs)
    print("| Measure | rowtap | Peer | Ratio |\n|---|---|---|---|")
    for name in arguments.sections or SECTIONS:
        SECTIONS[name](bench)


if __name__ == "__main__":
    main()
