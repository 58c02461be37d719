import pytest

import fxflow
from fxflow.hardware import FoldingConfig, Schedule
from fxflow.hardware.cost_model import MemoryMapper
from fxflow.hardware.design_space import build_candidate
from fxflow.hardware.folding import Fold
from fxflow.hardware.tight_fit import MARGINS
from fxflow.synthesis.gate_simulation import simulate_gates
from fxflow.targets.families import FAMILIES
from fxflow.targets.parts import PARTS
from tests.onnx_nets import OnnxBuilder


@pytest.fixture
def packed_design(tmp_path):
    """A dense layer with three products in each of four DSPs, and its weights in block RAM."""
    net = OnnxBuilder(64)
    net.Gemm("x", net.make_weights(12, 64), transB=1)
    design = fxflow.quantize(
        net.build_model(), net.make_samples(), bits=4, methods=(), out=tmp_path / "design"
    )
    folds = {p.name: Fold(2) for p in design.netlist.operations}
    folds["dense1"] = Fold(4, pe_count=4, products_per_dsp=3, dsp_lane_count=3)
    schedule = Schedule(design.netlist, PARTS["xc7a35t"], FoldingConfig(folds, (4,), (4,), 10))
    fxflow.emit_rtl(design, schedule=schedule)
    return design


@pytest.mark.slow
def test_packed_design_matches_estimate_and_gate_simulation(packed_design):
    result = fxflow.synth(packed_design, simulate=True)
    used, estimate = result.mapped.resources, result.estimate
    assert result.passed and result.gates.passed, str(result)
    assert used["dsp"] == estimate["dsp"] == 4 and used["bram"] == estimate["bram"] > 0
    assert used["lut"] == pytest.approx(estimate["lut"], rel=0.2)
    assert used["carry"] == pytest.approx(estimate["carry"], rel=0.2)
    assert 1 < result.mapped.logic_delay_ns < 6


# The fifth output gets a DSP of its own only where that is instantiated.
@pytest.mark.parametrize("part_name, products_per_dsp", [("xc7a35t", 4), ("ecp5-25f", 2)])
def test_dsp_estimate_is_exact_for_partial_last_group(part_name, products_per_dsp, tmp_path):
    net = OnnxBuilder(8)
    net.Gemm("x", net.make_weights(5, 8), transB=1)
    design = fxflow.quantize(
        net.build_model(), net.make_samples(), bits=3, methods=(), out=tmp_path / "d"
    )
    dense, part = design.netlist.operations[0], PARTS[part_name]
    option = build_candidate(dense, Fold(1, pe_count=5), MemoryMapper(part.family, 100))
    fold, _ = option.move_to_dsps(
        products_per_dsp, option.count_groups_within(products_per_dsp, 10)
    )
    folds = {p.name: Fold(1) for p in design.netlist.operations} | {dense.name: fold}
    fxflow.emit_rtl(
        design, schedule=Schedule(design.netlist, part, FoldingConfig(folds, (1,), (1,), 100))
    )
    result = fxflow.synth(design)
    assert result.resources["dsp"] == result.estimate["dsp"] == 2


@pytest.mark.slow
def test_lut_margin_covers_wide_bram_rows(tmp_path):
    net = OnnxBuilder(16)
    net.Gemm("x", net.make_weights(32, 16), transB=1)
    design = fxflow.quantize(
        net.build_model(), net.make_samples(), bits=8, methods=(), out=tmp_path / "d"
    )
    folds = {p.name: Fold(1) for p in design.netlist.operations} | {"dense1": Fold(16, pe_count=1)}
    schedule = Schedule(design.netlist, PARTS["xc7a35t"], FoldingConfig(folds, (16,), (1,), 10))
    fxflow.emit_rtl(design, schedule=schedule)
    used = fxflow.synth(design).resources
    assert used["bram"] and used["lut"] <= MARGINS["lut"] * schedule.worst_case_resources.lut


def test_a_netlist_with_a_wrong_weight_fails(packed_design, tmp_path):
    rtl = packed_design.folder / "rtl"
    weights = rtl / "fxflow_dense1_weights.mem"
    first, *rest = weights.read_text().splitlines()
    weights.write_text("\n".join([f"{int(first, 16) ^ 0x4444:x}", *rest]))
    (tmp_path / "work").mkdir()
    assert (
        simulate_gates(
            packed_design, rtl, "fxflow_top", FAMILIES["xc7"], tmp_path / "work"
        ).mismatch.layer
        == "dense1"
    )


def test_routing_needs_an_ecp5(packed_design):
    with pytest.raises(fxflow.InputError, match="--part ecp5-85f"):
        fxflow.synth(packed_design, route=100)
