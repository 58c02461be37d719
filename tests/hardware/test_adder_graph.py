import json
import re
from itertools import cycle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fxflow import tools
from fxflow.codegen.rendering import get_template_environment
from fxflow.codegen.rtl import copy_kernels
from fxflow.fixed_point import Format
from fxflow.hardware.adder_graph import build_adder_graph, count_csd_terms, estimate_adder_luts
from fxflow.hardware.adder_graph.compressor_tree import FEWEST_LUTS, FEWEST_SLICES
from fxflow.targets.families import FAMILIES

COSTS = (FEWEST_LUTS, FEWEST_SLICES)


def build_graph(weights, bias, low, high, extra_bits=0, costs=FEWEST_LUTS):
    """`extra_bits` widens both ports beyond the range of the values."""
    rows = weights.astype(object)
    min_sum = (np.minimum(rows * low, rows * high).sum(axis=1) + bias.astype(object)).min()
    max_sum = (np.maximum(rows * low, rows * high).sum(axis=1) + bias.astype(object)).max()
    formats = [
        Format.from_integer_range(low, high, 0),
        Format.from_integer_range(min_sum, max_sum, 0),
    ]
    widened = [
        Format(min(f.width + extra_bits, 63), 0, f.signed or extra_bits > 0) for f in formats
    ]
    return build_adder_graph(weights, bias, low, high, *widened, costs)


def generate_inputs(weights, low, high):
    """Return random inputs, and those that maximize and minimize each output."""
    random = np.random.default_rng(0).integers(low, high + 1, (12, weights.shape[1]))
    return np.vstack([random, np.where(weights > 0, high, low), np.where(weights > 0, low, high)])


def compute_reference(weights, bias, x):
    return (x.astype(object) @ weights.T.astype(object) + bias.astype(object)).tolist()


def make_gaussian_weights(outputs, inputs, bits, seed=0):
    max_magnitude = 1 << (bits - 1)
    values = np.random.default_rng(seed).normal(0, max_magnitude / 2.5, (outputs, inputs))
    return np.clip(np.rint(values), -max_magnitude, max_magnitude - 1).astype(np.int64)


def write_rtl(graph, directory, family="xc7"):
    template = get_template_environment("fxflow.rtl_sim").get_template("adders.sv.j2")
    text = template.render(module="adders", prefix="dut", graph=graph) + "\n"
    submodules = copy_kernels({"adder"} if graph.adders else set(), "dut", FAMILIES[family])
    for name, source in ({"adders.sv": text} | submodules).items():
        (directory / name).write_text(source)
    return ["adders.sv", *submodules]


@st.composite
def draw_matrix_case(draw):
    in_bits = draw(st.sampled_from([1, 1, 2, 3, 6, 8, 30, 52]))
    bits = draw(st.integers(1, 4) | st.integers(1, 57 - in_bits))
    min_input = draw(st.sampled_from([0, -(1 << (in_bits - 1))]))
    input_values = st.integers(min_input, min_input + (1 << in_bits) - 1)
    low, high = sorted(
        draw(
            st.just((min_input, min_input + (1 << in_bits) - 1))
            | st.tuples(input_values, input_values)
        )
    )
    shape = draw(st.integers(1, 6)), draw(st.integers(1, 12))
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    weights = rng.integers(-(1 << (bits - 1)), 1 << (bits - 1), shape)
    weights *= rng.random(shape) < draw(st.sampled_from([0.2, 0.7, 1]))
    weights = draw(st.sampled_from([weights, np.abs(weights), -np.abs(weights)]))
    max_bias = 1 << draw(st.integers(0, 60))
    return weights, rng.integers(-max_bias, max_bias, len(weights)), low, high


@given(draw_matrix_case(), st.integers(0, 2), st.sampled_from(COSTS))
@settings(max_examples=120, deadline=None, derandomize=True)
def test_nodes_and_adders_compute_the_exact_product(case, extra_bits, costs):
    weights, bias, low, high = case
    graph, x = build_graph(*case, extra_bits, costs), generate_inputs(weights, low, high)
    assert graph.run(x).tolist() == compute_reference(weights, bias, x)

    values = list(x.T.astype(object))
    for node in graph.nodes:
        total = np.full(len(x), node.bias, object)
        for source, shift, negative in node.terms:
            total += (-values[source] if negative else values[source]) << shift
        assert node.format.raw_min <= total.min() <= total.max() <= node.format.raw_max
        values.append(total)
    assert np.transpose(values[-graph.outputs :]).tolist() == compute_reference(weights, bias, x)


@pytest.mark.parametrize("raw_value", [0, 1, -3])
def test_constant_input_leaves_no_dead_adders(raw_value):
    weights, bias = make_gaussian_weights(4, 63, 6), np.arange(4)
    graph, x = (
        build_graph(weights, bias, raw_value, raw_value),
        generate_inputs(weights, raw_value, raw_value),
    )
    assert graph.run(x).tolist() == compute_reference(weights, bias, x)
    operands = [*(adder.bits for adder in graph.adders), *graph.results]
    assert {adder.word for adder in graph.adders} <= {
        b.word for bits in operands for b in bits if b
    }


def test_partitioned_matrix_is_exact(monkeypatch):
    monkeypatch.setattr("fxflow.hardware.adder_graph.subexpressions.BLOCK_DIGITS", 60)
    weights, bias = make_gaussian_weights(13, 21, 5), np.arange(13)
    x = generate_inputs(weights, -4, 3)
    assert build_graph(weights, bias, -4, 3).run(x).tolist() == compute_reference(weights, bias, x)


def test_csd_term_count_is_minimal():
    counts = [count_csd_terms(np.array([w])) for w in (0, 1, -8, 7, -11, 0b1010101, 2**63 - 1)]
    assert counts == [0, 1, 1, 2, 3, 4, 2]


def test_rows_that_differ_by_a_shift_and_a_sign_share_everything():
    row = make_gaussian_weights(1, 24, 4)
    graph = build_graph(np.vstack([row, 4 * row, -row]), np.zeros(3, np.int64), 0, 15)
    (base_term,), (shifted,), (negated,) = (node.terms for node in graph.nodes[-3:])
    assert shifted == base_term._replace(shift=base_term.shift + 2)
    assert negated == base_term._replace(negative=not base_term.negative)


@pytest.mark.parametrize(
    ("outputs", "inputs", "bits", "in_bits"), [(20, 81, 2, 2), (8, 9, 8, 8), (32, 32, 5, 4)]
)
def test_lut_estimate_approximates_the_built_graph(outputs, inputs, bits, in_bits):
    weights = make_gaussian_weights(outputs, inputs, bits)
    graph = build_graph(weights, np.arange(outputs), 0, (1 << in_bits) - 1)
    assert estimate_adder_luts(weights, in_bits) == pytest.approx(graph.luts, rel=0.2)


CIRCUITS = {
    "narrow": (make_gaussian_weights(6, 30, 3), np.arange(-3, 3), 0, 3),
    "signed": (make_gaussian_weights(4, 7, 6), np.array([0, 900, -77, 1]), -32, 31),
    "one signed bit": (make_gaussian_weights(3, 9, 4), np.array([0, 1, -1]), -1, 0),
    "zeros": (np.zeros((2, 3), np.int64), np.array([-5, 0]), 0, 7),
    "always zero": (make_gaussian_weights(4, 63, 6), np.array([0, 1, 0, 1]), 0, 0),
    "one input": (np.array([[1], [-1], [0], [4], [-7]]), np.array([0, -1, 3, 1, 0]), -8, 7),
    "63 bits": (np.array([[2**30 - 3, -(2**30)]]), np.array([-(2**60)]), -(2**30), 2**30 - 1),
}

TESTBENCH = """
module bench (input logic clk);
  logic [7:0] step = 0;
  logic enable = 0;
  logic [{x_bits}:0] xs [256];
  logic [{y_bits}:0] ys [256], y;
  initial begin {vectors} end
  adders dut (.clk, .enable, .x(enable ? xs[step] : ~xs[step]), .y);
  always_ff @(posedge clk) enable <= !enable || step[1];
  always_ff @(posedge clk) if (enable) step <= step + 1;
  always_comb if (step >= {latency} && step < {latency} + {count})
    assert (y === ys[step - {latency}]);
endmodule
"""


@pytest.mark.parametrize("name, family", [*zip(CIRCUITS, cycle(["xc7", "xc7", "ecp5"]))])
def test_rtl_passes_lint_and_is_exact_with_stalls(name, family, tmp_path):
    weights, bias, low, high = CIRCUITS[name]
    graph, x = (
        build_graph(*CIRCUITS[name], extra_bits=len(name) % 2, costs=COSTS[len(weights) % 3 == 0]),
        generate_inputs(weights, low, high),
    )
    sources = write_rtl(graph, tmp_path, family)
    tools.run_program("verilator", ["--lint-only", "-Wall", *sources], cwd=tmp_path)
    tools.run_program(
        "yosys", ["-q", "-p", "write_file cells.v +/xilinx/cells_sim.v"], cwd=tmp_path
    )
    model = re.search(r"module CARRY4.*?endmodule", (tmp_path / "cells.v").read_text(), re.S)
    (tmp_path / "carry4.v").write_text(model[0])

    def run_simulation(y):
        vectors = ""
        for port, rows, format in ("xs", x.tolist(), graph.in_format), ("ys", y, graph.out_format):
            for step, row in enumerate(rows):
                bits = "".join(f"{v % (1 << format.width):0{format.width}b}" for v in row[::-1])
                vectors += f"{port}[{step}] = {len(bits)}'b{bits};\n"
        bench = TESTBENCH.format(
            x_bits=graph.inputs * graph.in_format.width - 1,
            y_bits=graph.outputs * graph.out_format.width - 1,
            vectors=vectors,
            latency=graph.latency,
            count=len(x),
        )
        (tmp_path / "bench.sv").write_text(bench)
        script = "read_verilog -sv *.sv carry4.v; hierarchy -top bench; proc; memory_collect; "
        script += f"chformal -lower; sim -q -clock clk -assert -n {2 * (len(x) + graph.latency)}"
        return tools.run_program("yosys", ["-q", "-p", script], cwd=tmp_path, check=False)

    y = compute_reference(weights, bias, x)
    assert run_simulation(y).returncode == 0
    y[-1][-1] ^= 1
    assert "Assertion" in run_simulation(y).stdout


def test_resource_counts_match_yosys(tmp_path):
    graph = build_graph(make_gaussian_weights(5, 20, 4), np.arange(5), -4, 3, costs=FEWEST_SLICES)
    write_rtl(graph, tmp_path)
    script = "read_verilog -sv *.sv; synth_xilinx -top adders -flatten -abc9 -noiopad -nowidelut; "
    tools.run_program("yosys", ["-q", "-p", script + "tee -o stat.json stat -json"], cwd=tmp_path)
    cells = json.loads((tmp_path / "stat.json").read_text())["design"]["num_cells_by_type"]
    luts = sum(count for cell, count in cells.items() if cell.startswith(("LUT", "INV", "SRL")))
    assert graph.luts == pytest.approx(luts, rel=0.1)
    assert graph.carry_cells == cells["CARRY4"]
    assert graph.flip_flops == pytest.approx(cells["FDRE"], rel=0.1)
