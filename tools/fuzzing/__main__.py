import argparse
import random
import sys
import time
import traceback
import warnings

from fuzzing.targets import TARGETS, Target

SLOW_SECONDS = 5


def fuzz(name: str, target: Target, seed: int, seconds: float) -> int:
    """Prints the shortest input for each place that failed, and returns how many there are."""
    draw, pool, faults = random.Random(seed), list(target.seeds), dict[str, tuple[str, str]]()
    end, tried, accepted = time.process_time() + seconds, 0, 0
    while (started := time.process_time()) < end:
        parent = draw.choice(draw.choice((pool, target.seeds)))
        text, tried = draw.choice(target.mutations)(draw, parent, pool), tried + 1
        try:
            if target.check(text):
                accepted += 1
                pool += [text] * (len(text) < 2000)
            assert time.process_time() - started < SLOW_SECONDS, "too slow"
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{type(error).__name__} at {frame.filename}:{frame.lineno}"
            if place not in faults or len(text) < len(faults[place][0]):
                faults[place] = (text, str(error)[:200])
    for place, (text, message) in faults.items():
        print(f"{place}: {message!a}\n    {text!a}")
    print(f"{name}: {tried:,} inputs, {accepted:,} accepted, {len(faults)} faults", flush=True)
    return len(faults)


def main() -> int:
    parser = argparse.ArgumentParser("tools/fuzz", description="Exits 1 if it finds a fault.")
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=float, default=120, help="of CPU time per target")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if unknown := [name for name in options.targets if name not in TARGETS]:
        parser.error(f"`{unknown[0]}` is not a target; choose from {', '.join(TARGETS)}")
    warnings.simplefilter("ignore")
    names = options.targets or TARGETS
    return int(any([fuzz(n, TARGETS[n], options.seed, options.seconds) for n in names]))


sys.exit(main())
