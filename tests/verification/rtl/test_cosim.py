import json
import shlex
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

import fxflow
from fxflow import CheckFailed, InputError, ToolMissing
from fxflow.cli import main
from fxflow.design import save_design
from fxflow.design.store import read_emitted_metadata, read_golden, read_result
from fxflow.hardware import make_random_schedule
from fxflow.verification import reference
from fxflow.verification.rtl import cosim as module
from tests.random_graphs import make_random_case
from tests.verification.designs import (
    corrupt_golden,
    flip_bit,
    make_branching_design,
    replace_in_file,
)


@pytest.fixture
def design(tmp_path):
    design = make_branching_design(tmp_path / "a design")
    fxflow.emit_rtl(design, interval=40)
    return design


def collect_failures(design, **options):
    result = fxflow.cosim(design, waveform=False, **options)
    return {outcome.scenario: outcome.failure for outcome in result.scenarios if outcome.failure}


def test_a_correct_core_passes_with_the_scheduled_cycles(design):
    result, metadata = fxflow.cosim(design, thorough=True), read_emitted_metadata(design, "rtl")
    assert result.passed
    assert (result.samples, result.signals) == (6, 8)
    assert (result.latency, result.interval) == (metadata["latency"], metadata["interval"])
    assert read_result(design, "cosim")["passed"]


def test_files_on_the_search_path_do_not_shadow_the_standard_library(design, tmp_path, monkeypatch):
    for name in ("re", "code", "signal"):
        (tmp_path / f"{name}.py").write_text("raise RuntimeError")
    monkeypatch.syspath_prepend(tmp_path)
    assert fxflow.cosim(design).passed


def test_the_simulator_stops_if_python_fails_to_start(design, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "unknown")
    with pytest.raises(CheckFailed, match=r"the simulation of .* stopped: .* initialize Python"):
        fxflow.cosim(design)


def test_data_is_split_into_shards_and_batches(design, monkeypatch):
    monkeypatch.setattr(reference, "BATCH_ELEMENTS", 1_000)
    monkeypatch.setattr(module, "SHARD_WORK", 2_000_000)
    result = fxflow.cosim(design, np.random.default_rng(0).random((60, 16)), 51, jobs=2)
    assert result.passed
    assert result.scenarios[0].metrics == {"samples": 51}


def test_a_corrupted_expected_value_is_located_in_a_later_shard(design, monkeypatch):
    monkeypatch.setattr(module, "SHARD_WORK", 2_000_000)
    actual = int(read_golden(design)["relu"][5, 17])
    corrupt_golden(design.folder, "relu", 5, 17)
    assert str(collect_failures(design, jobs=2)["bit_exact"].mismatch) == (
        f"layer relu, sample 5, element 17: expected raw value {actual ^ 1} ({(actual ^ 1) / 16}),"
        f" actual {actual} ({actual / 16})"
    )


def test_a_weight_behind_a_dead_channel_is_reached(design):
    flip_bit(design.folder / "rtl" / "fxflow_dense_sum_weights.mem", 0, 0)
    failures = collect_failures(design)
    assert list(failures) == ["directed"]
    assert (failures["directed"].mismatch.layer, failures["directed"].mismatch.element) == (
        "dense",
        0,
    )


def test_a_mismatch_leaves_a_waveform_and_a_command_that_reproduces_it(design):
    flip_bit(design.folder / "rtl" / "fxflow_dense_sum_acc_init.mem", 1, 2)
    result = fxflow.cosim(design, np.full((3, 16), 0.5), seed=7)
    assert (result.mismatch.signal, result.mismatch.sample) == ("dense_sum", 0)
    waveform = (design.folder / "results" / "cosim.vcd").read_text()
    assert " dense_sum_data " in waveform
    assert f"\n#{result.failure.cycle * 10}\n" in waveform

    rerun = CliRunner().invoke(main, [*shlex.split(result.command)[1:], "--json"])
    assert rerun.exit_code == 1
    assert json.loads(rerun.stdout)["scenarios"][0] == result.as_dict()["scenarios"][0]


def test_the_watchdog_names_the_blocked_stream(design):
    replace_in_file(
        design.folder / "rtl" / "fxflow_top.sv", ".out_ready(m_axis_TREADY)", ".out_ready(1'b0)"
    )
    replace_in_file(
        design.folder / "rtl" / "fxflow_axis_output.sv", "out_valid = in_valid", "out_valid = 1'b0"
    )
    failure = collect_failures(design)["performance"]
    assert failure.kind == "deadlock"
    assert failure.message.endswith("and stream dense is blocked at output")


@pytest.mark.parametrize(
    ("file", "old", "new", "scenario", "message"),
    [
        ("axis_output", "= in_valid;", "= in_valid && out_ready;", "bit_exact", "deadlock"),
        ("axis_output", ".last(out_last)", ".last()", "bit_exact", "TLAST is"),
        ("top", "m_axis_TSTRB = m_axis_TKEEP", "m_axis_TSTRB = '0", "bit_exact", "TKEEP or TSTRB"),
        ("axis_input", "(padding_q || in_last)", "1'b0", "malformed_frames", ""),
        (
            "axis_input",
            "pipeline_enable && padding_q) out",
            "padding_q) out",
            "malformed_frames",
            "",
        ),
        ("axis_input", "(padding_q || in_valid)", "in_valid", "malformed_frames", "more beats"),
        ("fork", "in_valid && !b_done_q", "in_valid", "directed", ""),
        ("fork", "a_done_q <= a_done_q || ", "a_done_q <= ", "directed", ""),
        ("fork", "b_done_q <= b_done_q || ", "b_done_q <= ", "directed", ""),
        ("axis_output", ".clk, .rst,", ".clk, .rst(rst && $time < 100),", "reset", "TLAST is"),
        ("fifo", "if (rst) begin", "if ($time < 20 && rst) begin", "reset", ""),
    ],
)
def test_a_protocol_violation_fails(design, file, old, new, scenario, message):
    replace_in_file(design.folder / "rtl" / f"fxflow_{file}.sv", old, new)
    assert message in collect_failures(design, thorough=True)[scenario].message


@pytest.mark.parametrize(
    ("file", "old", "new", "scenario"),
    [
        ("upsizer", "in_valid && in_ready", "in_valid", "backpressure"),
        ("reorder", "if (rst || ", "if (rst && $time < 20 || ", "reset"),
    ],
)
def test_a_rarely_stalled_or_active_kernel_is_covered(tmp_path, file, old, new, scenario):
    case = make_random_case(109)
    design = save_design(case.design, tmp_path, case.design.encode(case.x[:8]))
    rtl = fxflow.emit_rtl(design, schedule=make_random_schedule(design.netlist, 109)).folder
    replace_in_file(rtl / f"fxflow_{file}.sv", old, new)
    assert list(collect_failures(design, thorough=True)) == [scenario]


def test_a_missing_memory_image_is_named(design):
    (design.folder / "rtl" / "fxflow_tanh_entries.mem").unlink()
    with pytest.raises(CheckFailed, match=r"the core loads fxflow_tanh_entries\.mem, which is not"):
        fxflow.cosim(design)


def test_rtl_that_does_not_build_fails_with_the_cause_and_leaves_no_old_pass(design):
    assert fxflow.cosim(design).passed
    replace_in_file(design.folder / "rtl" / "fxflow_cast.sv", "endmodule", "wire ; endmodule")
    with pytest.raises(CheckFailed, match=r"fxflow_cast\.sv:\d+.*syntax error"):
        fxflow.cosim(design)
    assert read_result(design, "cosim") is None


def test_invalid_options_are_rejected(design, monkeypatch, tmp_path):
    with pytest.raises(InputError, match="--samples 0 is out of range"):
        fxflow.cosim(design, samples=0)
    with pytest.raises(InputError, match="--seed -1 is out of range"):
        fxflow.cosim(design, seed=-1)
    shutil.rmtree(design.folder / "rtl")
    with pytest.raises(InputError, match="is missing; run `fxflow emit-rtl"):
        fxflow.cosim(design)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("FXFLOW_CACHE", str(tmp_path / "empty"))
    with pytest.raises(ToolMissing, match="fxflow tools install"):
        fxflow.cosim(design)
