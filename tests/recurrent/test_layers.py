"""RNN, GRU and LSTM through the importer, the search and the emulator."""

import numpy as np
import pytest

import fxflow
from fxflow.importer import open_model
from fxflow.support.errors import InputError
from tests.onnx_nets import OnnxBuilder, run_reference
from tests.recurrent.networks import add_recurrent_layer, make_loop_model, make_sequence_model
from tests.sqnr import measure_pooled_sqnr

HARD_SIGMOID = {"activation_alpha": [0.25], "activation_beta": [0.5]}


@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("RNN", {}),
        ("RNN", {"activations": ["Relu"], "direction": "reverse", "output": 1}),
        ("GRU", {"steps": 1}),
        ("GRU", {"linear_before_reset": 1, "direction": "bidirectional"}),
        ("GRU", {"clip": 0.5, "output": 1}),
        ("LSTM", {"direction": "bidirectional", "output": 2}),
        ("LSTM", {"activations": ["HardSigmoid", "Tanh", "Softsign"], **HARD_SIGMOID}),
    ],
)
def test_layer_matches_onnxruntime(op, options):
    model, net = make_sequence_model(op, **options)
    x = net.make_samples(32)
    design, expected = fxflow.quantize(model, x, bits=16), run_reference(model, x)
    np.testing.assert_allclose(design.model.run(x), expected, atol=1e-5)
    assert measure_pooled_sqnr(design.run(x), expected) > 60


def test_stacked_layers_with_peepholes_and_initial_states():
    net = OnnxBuilder(4, 3, batch=1)
    x = net.Transpose("x", perm=[1, 0, 2])
    initial = net.rng.normal(size=(2, 1, 1, 5))
    y, hidden, _ = add_recurrent_layer(net, "LSTM", x, 3, 5, *initial, net.make_weights(1, 15))
    y, _ = add_recurrent_layer(net, "GRU", net.Squeeze(y, [1]), 5, 5, hidden)
    model, x = net.build_model(net.Reshape(y, [1, -1])), net.make_samples(32)
    design = fxflow.quantize(model, x, bits=16)
    assert measure_pooled_sqnr(design.run(x), run_reference(model, x)) > 60


def test_batch_major_layout_equals_the_time_major_one():
    model, _ = make_sequence_model("LSTM", direction="bidirectional")
    net = OnnxBuilder(5, 3, batch=1)
    add_recurrent_layer(net, "LSTM", "x", 3, 4, direction="bidirectional", layout=1)
    graph, _ = open_model(net.build_model(), x := net.make_samples())
    np.testing.assert_allclose(graph.run(x), run_reference(model, x), atol=1e-5)


def test_state_format_covers_the_initial_state():
    net = OnnxBuilder(3, 2, batch=1)
    x = net.Transpose("x", perm=[1, 0, 2])
    y, _ = add_recurrent_layer(net, "RNN", x, 2, 2, np.array([[[9.0, -9.5]]]))
    model, x = net.build_model(net.Reshape(y, [1, -1])), net.make_samples(32)
    assert (
        measure_pooled_sqnr(fxflow.quantize(model, x, bits=16).run(x), run_reference(model, x)) > 55
    )


def test_state_saturates_a_unit_that_integrates_without_bound():
    net, bias = OnnxBuilder(1, 2, batch=1), np.zeros((1, 8, 3))
    bias[0, [0, 2, 3], 0] = 30  # the input gate, forget gate and candidate of unit 0 are all 1
    weights = (net.make_weights(12, size)[None] for size in (2, 3))
    x = net.Transpose("x", perm=[1, 0, 2])
    y = net.LSTM(x, *weights, bias.reshape(1, -1), hidden_size=3)
    model, x = net.build_model(net.Reshape(y, [1, 3])), net.make_samples(600)
    design = fxflow.quantize(model, x[:200], bits=10, streaming=True)
    assert design.plan.formats["state1"].integer <= 6
    assert measure_pooled_sqnr(design.run(x)[-200:], design.model.run(x)[-200:]) > 40


def test_error_of_a_unit_with_a_long_memory_does_not_grow():
    net, bias = OnnxBuilder(1, 2, batch=1), np.zeros((1, 8, 3))
    bias[0, [0, 2, 3], 0] = 30
    bias[0, [0, 2, 3], 1] = -6.5, 6.5, 2  # unit 1 approaches its candidate over about 700 steps
    weights = (0.1 * net.make_weights(12, size)[None] for size in (2, 3))
    x = net.Transpose("x", perm=[1, 0, 2])
    y = net.LSTM(x, *weights, bias.reshape(1, -1), hidden_size=3)
    model, x = net.build_model(net.Reshape(y, [1, 3])), net.make_samples(900)
    design = fxflow.quantize(model, x[:200], bits=10, streaming=True)
    errors = design.run(x)[-100:, ..., 1] - design.model.run(x)[-100:, ..., 1]
    assert np.abs(errors).max() < 0.01


def test_loop_node_becomes_one_cell():
    model, net = make_loop_model()
    x = net.make_samples(32)
    design = fxflow.quantize(model, x, bits=16)
    assert [delay.steps for delay in design.model.delay_nodes] == [5]
    assert measure_pooled_sqnr(design.run(x), run_reference(model, x)) > 60
    with pytest.raises(InputError, match="cannot be part of a recurrence"):
        open_model(make_loop_model("Softmax")[0], x)


def test_fixed_batch_size_is_removed_from_a_time_major_reshape():
    net = OnnxBuilder(8, 3, batch=4)
    x = net.Transpose("x", perm=[1, 0, 2])
    y, _ = add_recurrent_layer(net, "GRU", x, 3, 5, np.ones((1, 4, 5)))
    net.Transpose(net.Reshape(y, [8, 4, 5]), perm=[1, 0, 2])
    graph, _ = open_model(net.build_model(), net.make_samples())
    assert graph.single_output.layout.shape == (8, 5)


def test_node_count_is_independent_of_the_step_count():
    models = (make_sequence_model("LSTM", steps) for steps in (3, 30))
    assert len({len(open_model(model, net.make_samples())[0].nodes) for model, net in models}) == 1


def test_search_widens_a_state_whose_error_accumulates():
    def search_state_width(feedback_gain):
        net = OnnxBuilder(60, 1, batch=1)
        weights = np.ones((1, 1, 1))
        attributes = {"activations": ["Affine"], "activation_alpha": [1.0], "hidden_size": 1}
        x = net.Transpose("x", perm=[1, 0, 2])
        y = net.RNN(x, weights, feedback_gain * weights, activation_beta=[0.0], **attributes)
        model, x = net.build_model(net.Reshape(y, [1, -1])), net.make_samples(200)
        design = fxflow.quantize(model, x[:150], min_snr=35)
        assert measure_pooled_sqnr(design.run(x[150:]), run_reference(model, x[150:])) > 34
        return design.plan.formats["state1"].width

    assert search_state_width(1.0) >= search_state_width(0.125) + 2


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"input_forget": 1}, "input_forget=1 is not supported"),
        ({"activations": ["Sigmoid", "Gelu", "Tanh"]}, "its activation 'Gelu' is not supported"),
    ],
)
def test_unsupported_attribute_is_rejected_by_name(attributes, cause):
    model, net = make_sequence_model("LSTM", **attributes)
    with pytest.raises(InputError, match=cause):
        open_model(model, net.make_samples())


def test_formats_file_reproduces_the_design(tmp_path):
    model, net = make_sequence_model("GRU")
    x = net.make_samples(32)
    design = fxflow.quantize(model, x, bits=7, out=tmp_path)
    repeated = fxflow.quantize(model, x, formats=tmp_path / "formats.toml")
    np.testing.assert_array_equal(repeated.run(x), design.run(x))
    np.testing.assert_array_equal(fxflow.load(tmp_path).run(x), design.run(x))
    with pytest.raises(InputError, match="delay1 has the format of state1"):
        fxflow.quantize(model, x, formats={"delay1": "<8,1>"})
