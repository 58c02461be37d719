import numpy as np
import pytest

import fxflow
from fxflow.emulator import executor, function_builder, fusion, loops, window_kernels
from fxflow.ir.feedback import Loop
from fxflow.ir.netlist.piecewise import PiecewiseLinear
from tests.onnx_nets import OnnxBuilder
from tests.random_graphs import make_extended_case, make_random_case, make_recurrent_case
from tests.recurrent.networks import GATE_COUNTS, make_sequence_model


@pytest.mark.parametrize(
    ("make_case", "seed"),
    [
        *((make_random_case, seed) for seed in range(20)),
        *((make, seed) for make in (make_recurrent_case, make_extended_case) for seed in range(6)),
    ],
)
def test_compiled_kernels_equal_the_operations_own_results(make_case, seed, monkeypatch):
    """Odd seeds use the portable IR, which processors without AVX2 run."""
    if seed % 2:
        monkeypatch.setattr(function_builder, "has_avx2", lambda: False)
    check_compiled_kernels(make_case(seed).design.netlist, seed, monkeypatch)


@pytest.mark.parametrize("seed", range(12))
def test_compiled_depthwise_layers_equal_their_own_results(seed, monkeypatch):
    """The widths select each product mode, and the shapes whether pixels share a row."""
    if seed % 4 == 3:
        monkeypatch.setattr(function_builder, "has_avx2", lambda: False)
    monkeypatch.setattr(window_kernels, "PADDED_BLOCK_BYTES", 1000 * seed + 1)  # 1 to all samples
    rng = np.random.default_rng(seed)
    channels, width, kernel = map(int, map(rng.choice, ([3, 8, 20, 32], [5, 8], [2, 3])))
    net = OnnxBuilder(channels, 4, width)
    x = net.Relu("x") if seed % 2 else "x"
    for stride in (1, 2):
        weights = net.make_weights(channels, 1, kernel, kernel)
        x = net.Conv(x, weights, group=channels, pads=[1] * 4, strides=[stride] * 2)
    net.Conv(x, net.make_weights(24 + seed, channels, 1, 1))
    design = fxflow.quantize(net.build_model(), net.make_samples(), bits=(5, 8, 12)[seed % 3])
    check_compiled_kernels(design.netlist, seed, monkeypatch)


@pytest.mark.parametrize(("bits", "is_compiled"), [(14, True), (20, False)])
def test_an_interpolated_function_is_tabulated_up_to_a_size(bits, is_compiled, monkeypatch):
    net = OnnxBuilder(200)
    net.Tanh("x")
    netlist = fxflow.quantize(net.build_model(), net.make_samples(), bits=bits).netlist
    (function,) = (x for x in netlist.operations if isinstance(x, PiecewiseLinear))
    assert bool(fusion.get_fast_kernel((function,))) == is_compiled
    check_compiled_kernels(netlist, bits, monkeypatch)


def check_compiled_kernels(netlist, seed, monkeypatch):
    rng, inputs = np.random.default_rng(seed), {}
    for port in netlist.inputs:
        low, high, shape = port.tensor.low, port.tensor.high, (3, port.tensor.size)
        inputs[port.name] = np.vstack(
            [rng.integers(low, high, shape, endpoint=True), rng.choice([low, high], shape)]
        )
    monkeypatch.setattr(executor, "MIN_COMPILED_ELEMENTS", np.inf)
    expected = executor.trace_netlist(netlist, inputs)

    monkeypatch.setattr(executor, "MIN_COMPILED_ELEMENTS", 0)
    for name, values in executor.trace_netlist(netlist, inputs).items():
        np.testing.assert_array_equal(values, expected[name], name)
    outputs = executor.run_netlist(netlist, inputs)  # with fused operations
    for port in netlist.outputs:
        np.testing.assert_array_equal(outputs[port.name], expected[port.tensor.name])


@pytest.mark.parametrize("operator", ["LSTM", "GRU"])
def test_input_projections_run_inside_their_loop(operator, monkeypatch):
    model, net = make_sequence_model(operator, steps=6, channels=3, units=8)
    design = fxflow.quantize(model, net.make_samples(64), bits=6)
    inputs = design.encode(net.make_samples(5))
    expected = executor.trace_netlist(design.netlist, inputs)[design.netlist.single_output.name]

    loop_members = []

    def make_loop(tasks, state):
        loop_members.extend(task.inputs for task in tasks)
        return Loop(tasks, state)

    monkeypatch.setattr(loops, "Loop", make_loop)
    monkeypatch.setattr(executor, "MIN_COMPILED_ELEMENTS", 0)
    np.testing.assert_array_equal(executor.run_netlist(design.netlist, inputs), expected)
    assert loop_members.count([design.netlist.single_input.name]) == GATE_COUNTS[operator]
