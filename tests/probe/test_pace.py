"""A slow kernel gets a share of each batch, and a quick one all of it."""

import pytest

from codegen.evidence.probes import Probe
from codegen.probe import tuning
from codegen.probe.pace import Pace


def calls_made(seconds):
    pace, made = Pace(), []
    for start in range(0, 3000, 12):
        batch = pace.thinned([Probe((n,)) for n in range(start, start + 12)])
        made += (probe.arguments[0] for probe in batch)
        if batch:
            pace.note(len(batch), len(batch) * seconds)
    return made


def test_a_quick_kernel_gets_every_probe():
    assert len(calls_made(0.005)) == 3000


@pytest.mark.parametrize("seconds", [0.05, 0.3, 1])
def test_a_slow_kernel_stays_within_its_time_and_still_gets_late_probes(seconds):
    made = calls_made(seconds)
    assert len(made) * seconds <= tuning.PROBING_SECONDS + seconds and made[-1] > 2500
