"""Small recurrent and causal ONNX models, and onnxruntime's results for them as streams."""

import numpy as np
import onnx.parser
import onnxruntime
from onnx import TensorProto, helper

import fxflow
from tests.onnx_nets import OnnxBuilder

GATE_COUNTS = {"RNN": 1, "GRU": 3, "LSTM": 4}


def add_recurrent_layer(net, op, x, channels, units, *optional_inputs, **attributes):
    """Append `op` with random weights and biases, and return the names of all its outputs."""
    count, rows = 1 + (attributes.get("direction") == "bidirectional"), GATE_COUNTS[op] * units
    weights, recurrent_weights = (
        gain * net.make_weights(count * rows, size).reshape(count, rows, size)
        for gain, size in ((1.0, channels), (0.7, units))
    )
    operands = x, weights, recurrent_weights, net.rng.normal(0, 0.3, (count, 2 * rows))
    return getattr(net, op)(
        *operands, "", *optional_inputs, hidden_size=units, outputs=2 + (op == "LSTM"), **attributes
    )


def make_sequence_model(op, steps=5, channels=3, units=4, output=0, seed=0, **attributes):
    """Return a model of one layer, which outputs the sequence or a last state, and its builder."""
    net = OnnxBuilder(steps, channels, batch=1, seed=seed)
    x = net.Transpose("x", perm=[1, 0, 2])
    y = add_recurrent_layer(net, op, x, channels, units, **attributes)[output]
    net.Transpose(y, perm=[1, 0, 2] if output else [2, 0, 1, 3])
    return net.build_model(), net


def add_state_input(model, name, shape):
    model.graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
    return model


def make_packed_state_model(steps=1, units=4):
    """Return an LSTM whose hidden and cell states enter and leave as one tensor, and `--state`."""
    net = OnnxBuilder(steps, 3, batch=1)
    hidden, memory = (net.Gather("packed", index, axis=3) for index in (0, 1))
    x = net.Transpose("x", perm=[1, 0, 2])
    y, *states = add_recurrent_layer(net, "LSTM", x, 3, units, hidden, memory)
    packed = net.Concat(*(net.Unsqueeze(state, [3]) for state in states), axis=3)
    model = net.build_model(net.Reshape(y, [1, steps, units]), packed)
    return add_state_input(model, "packed", (1, 1, units, 2)), net, {"packed": packed}


def make_restarting_cell_model():
    """Return a state loop through an RNN of one step, which starts from zeros in every sample."""
    net = OnnxBuilder(1, 3, batch=1)
    y, _ = add_recurrent_layer(net, "RNN", net.Add("x", "state"), 3, 3)
    state = net.Reshape(y, [1, 1, 3])
    model = net.build_model(net.Mul(state, 2.0), state)
    return add_state_input(model, "state", (1, 1, 3)), net, {"state": state}


def make_cached_conv_model():
    """Return a convolution that keeps its last three inputs in a state, and `--state`."""
    net = OnnxBuilder(2, 1, batch=1)
    joined = net.Concat("cache", "x", axis=2)
    cache = net.Slice(joined, [1], [4], [2])
    model = net.build_model(net.Conv(joined, net.make_weights(3, 2, 4)), cache)
    return add_state_input(model, "cache", (1, 2, 3)), net, {"cache": cache}


def make_causal_model(steps, op="GRU", crops=False):
    """Return causal convolutions and then `op`, for (steps, channels) samples."""
    net = OnnxBuilder(steps, 2, batch=1)
    x = net.Transpose("x", perm=[0, 2, 1])
    for dilation in (1, 3):
        pads = [2 * dilation, 2 * dilation * crops]
        y = net.Conv(x, net.make_weights(2, 2, 3), pads=pads, dilations=[dilation])
        x = net.Add(x, net.Relu(net.Slice(y, [0], [-pads[1]], [2]) if crops else y))
    y = add_recurrent_layer(net, op, net.Transpose(x, perm=[2, 0, 1]), 2, 3)[0]
    net.Reshape(y, [1, -1, 3])
    return net.build_model(), net


def make_loop_model(cell_operator="Tanh", steps=5):
    """Return a Loop like tf2onnx's for a Keras SimpleRNN, with a counter that selects each step."""
    net = OnnxBuilder(steps, 3, batch=1)
    body = onnx.parser.parse_graph(f"""
        cell (int64 i, bool running, int64 time, float[1, 4] h, float[3, 4] w, float[4, 4] u)
            => (bool next_running, int64 next_time, float[1, 4] next_h, float[3, 4] w,
                float[4, 4] u, float[1, 4] y)
            <int64 one = {{1}}, int64 steps = {{{steps}}}> {{
            step = Gather(t0, time)
            from_input = MatMul(step, w)
            from_state = MatMul(h, u)
            total = Add(from_input, from_state)
            y = {cell_operator}(total)
            next_h = Identity(y)
            next_time = Add(time, one)
            next_running = Less(next_time, steps)
        }}""")
    net.Transpose("x", perm=[1, 0, 2])
    variables = 0, net.make_weights(1, 4), net.make_weights(3, 4), net.make_weights(4, 4)
    net.Transpose(net.Loop("", True, *variables, body=body, outputs=5)[-1], perm=[1, 0, 2])
    return net.build_model(), net


def make_stream_design(**options):
    """Return a design with a history, a loop over steps, and a loop over samples around that."""
    net = OnnxBuilder(2, 3, batch=1)
    x = net.Transpose(net.Conv("x", net.make_weights(2, 2, 3), pads=[2, 0]), perm=[2, 0, 1])
    y, _ = add_recurrent_layer(net, "RNN", x, 2, 2, np.ones((1, 1, 2)))
    total = net.Add(net.Reshape(y, [1, 6]), net.Mul("total", 0.5))
    model = add_state_input(net.build_model(total), "total", (1, 6))
    state = {"total": total}
    return fxflow.quantize(
        model, net.make_samples(16), bits=6, state=state, streaming=True, **options
    )


def run_stream_reference(model, x, state):
    """Return the first output for consecutive samples `x`, feeding `state` back from zero."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    ports = {port.name: port.shape for port in session.get_inputs()}
    feeds = {name: np.zeros(ports[name], np.float32) for name in state}
    (input_name,), results = ports.keys() - state.keys(), []
    for sample in x:
        names = [model.graph.output[0].name, *state.values()]
        y, *next_values = session.run(names, feeds | {input_name: sample[None]})
        feeds = dict(zip(state, next_values, strict=True))
        results.append(y)
    return np.concatenate(results)
