"""One function per row of the table in docs/performance.md."""

import importlib.util
import itertools
import json
import os
import shlex
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.timing import Bench, Cost
from benchmarks.workload import Library

OPS = 2000


@dataclass(frozen=True)
class Ratio:
    """`limit` is the most that ours may be, as a multiple of the peer's."""

    what: str
    ours: float
    peer: float
    limit: float | None = None
    unit: str = "s"


def _package(name: str) -> Path:
    found = importlib.util.find_spec(name)
    assert found and found.origin, f"{name} is not installed"
    return Path(found.origin).parent


def _fresh(bench: Bench, folder: str) -> str:
    shutil.rmtree(bench.folder / folder, ignore_errors=True)
    return folder


def _torchgen(bench: Bench, folder: str, *options: str) -> Cost:
    """Sources and headers only: no Declarations.yaml and no header per op, which both slow it."""
    arguments = ["-s", "aten", "-d", folder, "--aoti-install-dir", f"{folder}/aoti", *options]
    return bench.python("-m", "torchgen.gen", *arguments, "--generate", "sources", "headers")


def prepare(bench: Bench) -> None:
    """Writes both sides' inputs, after a small run of each that compiles its bytecode."""
    packaged, aten = _package("torchgen") / "packaged/ATen", bench.folder / "aten"
    shutil.copytree(packaged, aten)
    for library in (Library.of(5), Library.of(OPS)):
        bench.write("aten/native/native_functions.yaml", library.native_functions())
        bench.write("ops.yaml", library.spec())
        if len(library.ops) < OPS:
            _torchgen(bench, "warm-up")
            bench.fakegen("ops.yaml", "warm-up")


def _against_torchgen(
    bench: Bench, what: str, limit: float | None, ours: Callable[[], Cost], peer: Callable[[], Cost]
) -> Iterator[Ratio]:
    best = bench.best({"ours": ours, "peer": peer})
    yield Ratio(f"{what}, against torchgen", best["ours"].seconds, best["peer"].seconds, limit)


def cold(bench: Bench) -> Iterator[Ratio]:
    return _against_torchgen(
        bench,
        "cold run, --no-format",
        1 / 2,
        lambda: bench.fakegen("ops.yaml", _fresh(bench, "cold"), "--no-format"),
        lambda: _torchgen(bench, _fresh(bench, "theirs")),
    )


def formatted(bench: Bench) -> Iterator[Ratio]:
    return _against_torchgen(
        bench,
        "cold run with formatting",
        1 / 2,
        lambda: bench.fakegen("ops.yaml", _fresh(bench, "ours")),
        lambda: _torchgen(bench, _fresh(bench, "theirs")),
    )


def _generate_both(bench: Bench) -> None:
    bench.fakegen("ops.yaml", "ours")
    if not (bench.folder / "theirs").exists():
        _torchgen(bench, "theirs")


def unchanged(bench: Bench) -> Iterator[Ratio]:
    _generate_both(bench)
    return _against_torchgen(
        bench,
        "nothing changed",
        1 / 10,
        lambda: bench.fakegen("ops.yaml", "ours"),
        lambda: _torchgen(bench, "theirs"),
    )


def edited(bench: Bench) -> Iterator[Ratio]:
    _generate_both(bench)
    library, ours, theirs = Library.of(OPS), itertools.count(1), itertools.count(1)
    name, functions = "aten/native/native_functions.yaml", library.native_functions()

    def peer() -> Cost:
        bench.write(name, functions.replace("op0_meta", f"op0_meta{next(theirs)}"))
        return _torchgen(bench, "theirs")

    yield from _against_torchgen(
        bench,
        "one op edited, with formatting",
        1 / 2,
        lambda: bench.fakegen(bench.write("edited.yaml", library.spec(next(ours))), "ours"),
        peer,
    )
    bench.write(name, functions)


def dry_run(bench: Bench) -> Iterator[Ratio]:
    return _against_torchgen(
        bench,
        "--dry-run",
        1,
        lambda: bench.fakegen("ops.yaml", "dry", "--dry-run"),
        lambda: _torchgen(bench, "dry", "--dry-run"),
    )


def scaling(bench: Bench) -> Iterator[Ratio]:
    bench.write("large.yaml", Library.of(10 * OPS).spec())

    def mean(spec: str, runs: int) -> Cost:
        costs = [bench.fakegen(spec, _fresh(bench, "cold"), "--no-format") for _ in range(runs)]
        return Cost(sum(cost.seconds for cost in costs) / runs, costs[0].bytes)

    # Each side runs for as long as the other, or the short one would find the quietest moment.
    sides = {"large": lambda: mean("large.yaml", 1), "small": lambda: mean("ops.yaml", 10)}
    large, small = bench.best(sides).values()
    what = f"{10 * OPS:,} ops against {OPS:,}"
    yield Ratio(f"{what}: time", large.seconds, small.seconds, 11)
    yield Ratio(f"{what}: memory", large.bytes / 2**20, small.bytes / 2**20, 11, "MiB")


def recompile(bench: Bench) -> Iterator[Ratio]:
    """Ours generates again, with formatting, and compiles each source that changed."""
    library, edits = Library.of(100), itertools.count(1)
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    compiler += ["-std=c++20", "-O2", "-fPIC", "-isystem", str(_package("torch") / "include"), "-c"]
    bench.fakegen(bench.write("hundred.yaml", library.spec()), "hundred")

    def sources() -> dict[Path, bytes]:
        paths = (bench.folder / "hundred/cpp").glob("*.cpp")
        return {path: path.read_bytes() for path in paths if "Everything" not in path.name}

    def ours() -> Cost:
        before = sources()
        costs = [bench.fakegen(bench.write("hundred.yaml", library.spec(next(edits))), "hundred")]
        costs += [bench.run(*compiler, p) for p, text in sources().items() if text != before[p]]
        assert len(costs) > 1, "the edit changed no source"
        return Cost(sum(cost.seconds for cost in costs))

    direct = bench.write("direct.cpp", library.direct_cpp())
    best = bench.best({"ours": ours, "peer": lambda: bench.run(*compiler, direct)})
    what = "recompiling after one edit, 100 ops, against one file on ATen.h"
    yield Ratio(what, best["ours"].seconds, best["peer"].seconds, 1 / 5)


def _in_torch(bench: Bench, measure: str, *arguments: object) -> list[float]:
    output = bench.python("-m", "benchmarks.in_torch", measure, *arguments).output
    return list(json.loads(output.splitlines()[-1]))


def fake(bench: Bench) -> Iterator[Ratio]:
    ours, peer = _in_torch(bench, "fake")
    yield Ratio("a generated fake against a direct one", ours * 1e6, peer * 1e6, 1.15, "µs")


def guard(bench: Bench) -> Iterator[Ratio]:
    before, after, empty_before, empty_after = (1e6 * t for t in _in_torch(bench, "guard"))
    yield Ratio("a guard of arguments against an empty op", before, empty_before, 2.5, "µs")
    yield Ratio("a guard of results against an empty op", after, empty_after, 2.5, "µs")


def self_check(bench: Bench) -> Iterator[Ratio]:
    ours, peer = (1e6 * t for t in _in_torch(bench, "self_check"))
    yield Ratio("a compiled call's check against an empty op", ours, peer, 2.5, "µs")


def eager(bench: Bench) -> Iterator[Ratio]:
    wrapped, inferred, plain = (1e6 * t for t in _in_torch(bench, "eager"))
    yield Ratio("an eager call of a wrapped op against a plain one", wrapped, plain, 1.05, "µs")
    yield Ratio("an eager call of an inferred op against a plain one", inferred, plain, 1.05, "µs")


def watching(bench: Bench) -> Iterator[Ratio]:
    ours, peer = _in_torch(bench, "watching")
    yield Ratio("a watched training step against a plain one", ours * 1e3, peer * 1e3, 1.5, "ms")


def import_fakes(bench: Bench) -> Iterator[Ratio]:
    bench.fakegen("ops.yaml", "ours")
    # The first run compiles the bytecode.
    runs = [_in_torch(bench, "imports", OPS) for _ in range(1 + bench.rounds)][1:]
    ours, peer = map(min, zip(*runs))
    yield Ratio(f"import fakes at {OPS:,} ops, against import torch", ours, peer)


ROWS = {
    row.__name__.replace("_", "-"): row
    for row in (cold, formatted, unchanged, edited, dry_run, scaling)
    + (recompile, fake, guard, self_check, eager, watching, import_fakes)
}
