"""`--state` and `--streaming`: consecutive samples are one stream."""

import numpy as np
import pytest

import fxflow
from fxflow.emulator.executor import run_netlist
from fxflow.importer import open_model
from fxflow.support.errors import InputError
from tests.onnx_nets import OnnxBuilder, run_reference
from tests.recurrent.networks import (
    make_cached_conv_model,
    make_causal_model,
    make_packed_state_model,
    make_restarting_cell_model,
    make_sequence_model,
    run_stream_reference,
)
from tests.sqnr import measure_pooled_sqnr

STATE_MODELS = [make_packed_state_model, lambda: make_packed_state_model(3), make_cached_conv_model]


@pytest.mark.parametrize("make_model", [*STATE_MODELS, make_restarting_cell_model])
def test_state_matches_onnxruntime_with_feedback(make_model):
    model, net, state = make_model()
    x = net.make_samples(60)
    design = fxflow.quantize(model, x, bits=16, state=state)
    assert len(design.netlist.inputs) == len(design.netlist.outputs) == 1
    assert measure_pooled_sqnr(design.run(x), run_stream_reference(model, x, state)) > 55


def test_each_part_of_a_packed_state_has_its_own_delay():
    model, net, state = make_packed_state_model()
    graph, _ = open_model(model, net.make_samples(), state=state)
    assert [delay.size for delay in graph.delay_nodes] == [4, 4]


@pytest.mark.parametrize(("steps", "op", "crops"), [(1, "LSTM", False), (4, "GRU", True)])
def test_streaming_equals_one_long_run(steps, op, crops):
    (model, net), (long_model, _) = (make_causal_model(n, op, crops) for n in (steps, 40 * steps))
    x = net.make_samples(40)
    design = fxflow.quantize(model, x, bits=16, streaming=True)
    expected = run_reference(long_model, x.reshape(1, -1, 2)).reshape(40, steps, 3)
    assert measure_pooled_sqnr(design.run(x), expected) > 55

    raw_values, state = design.encode(x), {}
    parts = [run_netlist(design.netlist, part, state) for part in np.split(raw_values, [1, 2, 17])]
    np.testing.assert_array_equal(np.concatenate(parts), run_netlist(design.netlist, raw_values))


def test_run_carries_the_state_across_chunks(tmp_path):
    net = OnnxBuilder(1, 1 << 15, batch=1)
    net.Conv("x", np.ones((1, 1, 2)), pads=[1, 0])
    x = net.rng.integers(1, 100, (300, *net.shape)).astype(np.float32)
    design = fxflow.quantize(net.build_model(), x[:8], bits=12, streaming=True)
    assert design.stream_samples(x).chunk_count > 1
    fxflow.run(design, x, out=tmp_path / "y.npy")
    first_steps = np.load(tmp_path / "y.npy")[1:, 0, 0]
    np.testing.assert_allclose(first_steps, x[1:, 0, 0] + x[:-1, 0, -1], atol=0.5)


def test_quantizer_keeps_the_order_duplicates_and_outliers_of_a_stream(tmp_path):
    model, net, state = make_packed_state_model()
    x = np.repeat(net.make_samples(50), 4, axis=0)
    x[130] = 1e6
    design = fxflow.quantize(model, x, bits=10, state=state, out=tmp_path)
    assert design.summary["outlier_samples"] == [130]
    stored = np.load(tmp_path / "samples.npz")["x"]
    np.testing.assert_array_equal(stored[:25], x[25:50])
    assert len(stored) == 100 and np.abs(stored).max() < 10


def test_streaming_lists_every_layer_that_is_not_causal():
    net = OnnxBuilder(2, 6, batch=1)
    net.Conv(net.Conv("x", net.make_weights(2, 2, 3), pads=[1, 1]), net.make_weights(2, 2, 3))
    with pytest.raises(InputError, match=r"'t0' pads after the last step; 't1' spans 3 steps"):
        open_model(net.build_model(), net.make_samples(), streaming=True)
    model, net = make_sequence_model("GRU", direction="bidirectional")
    with pytest.raises(InputError, match=r"\(GRU\) runs backward in time"):
        open_model(model, net.make_samples(), streaming=True)


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ("packed", "specify INPUT=OUTPUT, with an input from 'x', 'packed'"),
        ("packed=t0", "'t0' cannot be the next value of 'packed'"),
    ],
)
def test_invalid_state_is_rejected(state, cause):
    model, net, _ = make_packed_state_model()
    with pytest.raises(InputError, match=cause):
        open_model(model, net.make_samples(), state=state)
