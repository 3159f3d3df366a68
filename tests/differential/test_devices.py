"""A short run of what `fuzz_devices.py` does at length, and proof that it notices faults."""

from dataclasses import replace

import numpy as np
import pytest

from ..litert.builder import Graph
from ..litert.devices import GPU, MICRO
from .device import Bench, Trial, ladder
from .fuzz_devices import DEVICES


def require_present(bench):
    if absence := bench.absence():
        pytest.skip(absence)


@pytest.mark.parametrize("target", DEVICES)
def test_fitted_graphs_are_no_worse_on_the_device(desk, target):
    with Bench(DEVICES[target], desk) as bench:
        require_present(bench)
        trials = [trial for seed in range(1, 7) if (trial := bench.trial(seed))]
        assert any(trial.fitted for trial in trials)
        assert [fault for trial in trials if (fault := bench.fault(trial))] == []


def chain(*ops):
    g = Graph()
    y = g.input((1, 8))
    for name, *operands in ops:
        y = g.op(name, y, *operands)
    return g.returning(y)


def trial_between(original, fitted):
    calls = ladder(original)
    expected = list(map(original.load(original.serialized()), calls))
    return Trial(original.serialized(), fitted.serialized(), calls, expected, [None], set(), "")


def test_an_overflow_of_float16_is_a_fault_unless_the_original_has_it_too(desk):
    through_squares = chain(("SQUARE",), ("SQRT",))
    trial = trial_between(chain(("ABS",)), through_squares)
    with Bench(GPU, desk) as bench:
        require_present(bench)
        assert bench.fault(trial).kind == "wrong"
        assert bench.fault(replace(trial, original=trial.fitted)) is None


def test_an_op_that_the_microcontroller_lacks_is_a_fault(desk):
    trial = trial_between(chain(("MAXIMUM", np.float32(0)), ("MINIMUM", np.float32(1))), chain(("RELU_0_TO_1",)))
    with Bench(MICRO, desk) as bench:
        require_present(bench)
        assert bench.fault(replace(trial, expected=[])).kind == "refusal"
