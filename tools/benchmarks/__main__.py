import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.rows import ROWS, prepare
from benchmarks.timing import Bench


def main() -> int:
    parser = argparse.ArgumentParser(
        "tools/benchmark", description="Prints CPU time against a peer's. Exits 1 on a missed goal."
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"default: {', '.join(ROWS)}")
    parser.add_argument("--rounds", type=int, default=3, help="the best of this many (default: 3)")
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in ROWS]:
        parser.error(f"`{unknown[0]}` is not a row; choose from {', '.join(ROWS)}")
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), options.rounds)
        prepare(bench)
        for name in options.rows or ROWS:
            for row in ROWS[name](bench):
                ratio, verdict = row.ours / row.peer, ""
                if row.limit is not None:
                    missed |= ratio > row.limit
                    verdict = f" (goal {row.limit:g}: {'met' if ratio <= row.limit else 'MISSED'})"
                figures = f"{row.ours:.2f} / {row.peer:.2f} {row.unit} = {ratio:.3f}"
                print(f"{name:13}{row.what}: {figures}{verdict}", flush=True)
    return int(missed)


sys.exit(main())
