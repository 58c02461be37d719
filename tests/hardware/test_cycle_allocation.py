import numpy as np
import pytest

from fxflow.hardware import find_schedule, make_random_schedule
from fxflow.hardware.critical_paths import LatencyModel
from fxflow.hardware.cycle_allocation import CycleAllocator
from fxflow.hardware.design_space import DesignSpace, build_candidate
from fxflow.targets.parts import PARTS
from tests.hardware.networks import make_small_cnn
from tests.random_graphs import make_random_case

PART = PARTS["xc7a200t"]


def build_model(schedule):
    design_space = DesignSpace(schedule.netlist, schedule.memory_mapper)
    return design_space, LatencyModel(design_space, schedule.folding.folds)


def get_cycles(schedule):
    folds, mapper = schedule.folding.folds, schedule.memory_mapper
    operations = schedule.netlist.operations
    return np.array(
        [port.stream.beats for port in schedule.inputs]
        + [build_candidate(op, folds[op.name], mapper).cycles for op in operations]
        + [port.stream.beats for port in schedule.outputs]
    )


def predict_latency(model, cycles):
    path = model.find_critical_path(cycles)
    return path.fractions @ cycles + path.pipeline_cycles


@pytest.fixture(scope="module")
def schedule():
    return find_schedule(make_small_cnn().netlist, PART, interval=1500)


def test_the_latency_model_approximates_the_exact_timing(schedule):
    predicted = predict_latency(build_model(schedule)[1], get_cycles(schedule))
    assert predicted == pytest.approx(schedule.timing.latency, rel=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_the_critical_path_is_the_longest_path(seed):
    reference = make_random_schedule(make_random_case(seed).design.netlist, seed)
    model, cycles = build_model(reference)[1], get_cycles(reference)
    scaled = cycles * np.random.default_rng(seed).uniform(0.1, 10, (8, len(cycles)))
    paths = [model.find_critical_path(row) for row in scaled]
    lengths = np.array([scaled @ path.fractions + path.pipeline_cycles for path in paths])
    np.testing.assert_allclose(lengths.diagonal(), lengths.max(axis=0))


def test_a_higher_limit_reduces_the_allocated_latency(schedule):
    design_space, model = build_model(schedule)
    allocator = CycleAllocator(design_space, model, 0, 100_000, cycles_per_lut=0)
    assert allocator.allocate_cycles({"lut": 10}) is None
    slow, fast = (
        predict_latency(model, np.array([*allocator.allocate_cycles({"lut": luts}).values()]))
        for luts in (1000, 8000)
    )
    assert 3 * fast < slow


def test_a_balanced_schedule_stays_within_its_budget(schedule, monkeypatch):
    monkeypatch.setattr("fxflow.hardware.latency_tuning.MIN_BALANCED_LUTS", 0)
    monkeypatch.setattr("fxflow.hardware.latency_tuning.MAX_TUNING_WORK", 0)
    balanced = find_schedule(schedule.netlist, PART, {"lut": 4000, "dsp": 8})
    assert balanced.resources.lut <= 4000 and balanced.resources.dsp <= 8
    assert 3 * balanced.timing.latency < schedule.timing.latency
