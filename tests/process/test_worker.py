"""What a bad kernel costs, and whose fault each way to fail is."""

import random

from codegen.probe.draft import Draft, Inapplicable
from codegen.probe.mutations import MUTATIONS, any_value
from codegen.spec import types
from codegen.spec.schema_parser import parse_schema

SCRIPT = """
    import ctypes, time
    import torch
    from codegen.evidence.probes import Fill, Probe, with_slots, Slot
    from codegen.observe.cases.subjects import loader
    from codegen.observe.kernels import worker
    from codegen.repair.hosting import hosted

    @torch.library.custom_op("risky::run", mutates_args=["out"])
    def run(x: torch.Tensor, mode: int, out: torch.Tensor) -> torch.Tensor:
        if mode == 1:
            ctypes.string_at(0)
        while mode == 2:
            pass
        if mode == 3:
            return torch.ones(2**31, dtype=torch.uint8)
        if mode == 4:
            time.sleep(600)
        if mode == 5:
            x.zero_()
        if mode == 6:
            ctypes.memset(out.data_ptr(), 0, out.nbytes + 8)
        if mode == 7:
            raise ValueError("no")
        return x.new_zeros(len(x) + 1)

    @torch.library.custom_op("risky::total", mutates_args=())
    def total(counts: torch.Tensor) -> torch.Tensor:
        return counts.new_zeros(int(counts.sum()))

    def model(x, counts):
        return run(x, 0, torch.zeros(3)), total(counts)

    worker.PROBE_SECONDS = 0.4
    with hosted(loader(model, (torch.ones(3), torch.tensor([5, 2, 4]))), 60) as found:
        capture = found.captures["risky::run"]
        x, _, out = capture.calls[0].arguments
        with worker.Worker(capture, found.hosts) as process:
            for mode in (1, 0, 2, 3, 4, 5, 6, 7, 0):
                print(process.run([Probe((x, mode, out))])[0].status.name.lower(), end=" ")
        capture = found.captures["risky::total"]
        for frozen in ((), (0,)):
            with worker.Worker(capture, found.hosts, frozen) as process:
                probe = Probe(capture.calls[0].arguments, fill=Fill.CONSTANT)
                print(process.run([probe])[0].results[0].numel, end=" ")
"""


def test_a_bad_kernel_costs_one_probe_and_a_limit_is_no_rejection(write, python):
    *statuses, free, frozen = python(write("run.py", SCRIPT)).stdout.split()
    assert statuses == [
        *("crashed", "accepted", "hung", "unusable", "hung"),
        *("accepted", "unusable", "rejected", "accepted"),
    ]
    assert (free, frozen) == ("0", "11")


def test_a_mutation_that_does_not_apply_says_so_and_raises_nothing_else():
    kinds = (
        """Tensor Tensor? Tensor[] Tensor?[] Tensor[]? int int? int[] int[]? int?[] int[][] float
        float[] Scalar bool bool[] str ScalarType Device? MemoryFormat? Generator?""".split()
    )
    rng, skipped = random.Random(0), 0
    for _ in range(400):
        names = ", ".join(f"{rng.choice(kinds)} a{i}" for i in range(rng.randrange(5)))
        given = [types.from_schema(a.type) for a in parse_schema(f"a::b({names}) -> ()").arguments]
        arguments = tuple(any_value(Draft((), rng, [], frozenset(), {}), t, None) for t in given)
        for _ in range(30):
            try:
                draft = Draft(arguments, rng, given, frozenset(), {})
                arguments = rng.choice(list(MUTATIONS))(draft)
            except Inapplicable:
                skipped += 1
        assert len(arguments) == len(given)
    assert skipped
