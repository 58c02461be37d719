"""Deep pipelining: which clocks select it, and that it changes no value and no predicted cycle."""

import math
import re
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fxflow
from fxflow.design import save_design
from fxflow.hardware import make_random_schedule
from fxflow.targets.parts import PARTS
from tests.hardware.networks import make_small_cnn
from tests.random_graphs import make_extended_case, make_random_case


@pytest.fixture
def design(tmp_path):
    return make_small_cnn(tmp_path)


def test_only_a_clock_above_the_family_limit_selects_deep_pipelining(design):
    def emit_timing(**options):
        return fxflow.emit_rtl(design, **options).core.schedule.timing

    assert not emit_timing(part="ecp5-25f", interval=1500, clock=100).segments
    deep = emit_timing(clock=101)
    assert deep.segments
    assert emit_timing().fifo_depths == deep.fifo_depths
    assert not emit_timing(clock=100).segments


def test_credits_suffice_for_the_predicted_cycles_and_prevent_overflow(design):
    emitted = fxflow.emit_rtl(design, part="ecp5-25f", interval=1500, clock=150)
    timing, result = emitted.core.schedule.timing, fxflow.cosim(design, samples=4, waveform=False)
    assert result.passed, result
    assert (result.latency, result.interval) == (timing.latency, timing.interval)

    top = emitted.folder / "fxflow_top.sv"
    top.write_text(re.sub(r" && \w+_q_credit;", ";", top.read_text()))
    assert not fxflow.cosim(design, samples=4, waveform=False).passed


def test_delayed_releases_keep_the_predicted_cycles(tmp_path):
    design = make_small_cnn(tmp_path)
    part = PARTS["ecp5-85f"].configure_for_clock(math.inf)
    schedules = (make_random_schedule(design.netlist, seed, 200, part) for seed in count())
    schedule = next(s for s in schedules if len(s.timing.delayed_streams) > 1)
    top = fxflow.emit_rtl(design, schedule=schedule).folder / "fxflow_top.sv"
    result = fxflow.cosim(design, samples=4, waveform=False)
    assert result.passed, result
    assert (result.latency, result.interval) == (schedule.latency, schedule.timing.interval)
    assert top.read_text().count("_q_read <= ") == len(schedule.timing.delayed_streams)


@pytest.mark.parametrize(
    ("make_case", "seed", "rtl_latency"),
    [(make_extended_case, 20, 570), (make_random_case, 164, 246)],
    ids=["held bubbles", "padding before the first input"],
)
def test_the_latency_of_a_deep_pipeline_is_what_cosim_measured(make_case, seed, rtl_latency):
    schedule = make_random_schedule(make_case(seed).design.netlist, seed)
    assert schedule.timing.segments
    assert schedule.latency == rtl_latency != schedule.timing.latency


def test_an_isolated_operation_does_not_overflow_its_internal_credit_fifo(tmp_path):
    case = make_extended_case(107)
    x = case.design.load_samples((case.x, None), 2).x
    design = save_design(case.design, tmp_path, case.design.encode_ports(x))
    schedule = make_random_schedule(design.netlist, case.seed)
    assert schedule.timing.segments.keys() - design.netlist.tensors.keys()
    fxflow.emit_rtl(design, schedule=schedule)
    assert fxflow.cosim(design, seed=case.seed, waveform=False).passed


@given(st.integers(0, 10_000))
def test_a_segment_has_wires_inside_and_whole_credits_at_its_output(seed):
    part = PARTS["ecp5-85f"].configure_for_clock(math.inf)
    schedule = make_random_schedule(make_random_case(seed).design.netlist, seed, part=part)
    depths = schedule.timing.fifo_depths
    for name, segment in schedule.timing.segments.items():
        assert not any(depths[member.input.name] for member in segment.members[1:])
        assert depths[name] >= 2 and depths[name] % segment.group_output_beats == 0
    registered = {y.name for y in schedule.streams if schedule.map_fifo(y).bram_depth}
    assert registered <= schedule.timing.registered_streams
