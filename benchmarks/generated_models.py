"""Classifiers of three kinds and three sizes for timing, with seeded random weights."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

from tests.attention.networks import append_attention
from tests.onnx_nets import OnnxBuilder
from tests.recurrent.networks import add_recurrent_layer

CLASS_COUNT = 10


def build_cnn(side: int, channels: tuple[int, ...]) -> OnnxBuilder:
    """Each entry of `channels` after the input's is a 3×3 convolution, a ReLU and a 2×2 pool."""
    net, x = OnnxBuilder(channels[0], side, side, batch=1), "x"
    for inputs, outputs in pairwise(channels):
        x = net.Conv(x, net.make_weights(outputs, inputs, 3, 3), kernel_shape=[3, 3], pads=[1] * 4)
        x, side = net.MaxPool(net.Relu(x), kernel_shape=[2, 2], strides=[2, 2]), side // 2
    return _append_classifier(net, net.Flatten(x), channels[-1] * side**2)


def build_lstm(steps: int, channels: int, units: int) -> OnnxBuilder:
    net = OnnxBuilder(steps, channels, batch=1)
    x = net.Transpose("x", perm=[1, 0, 2])
    _, last_state, _ = add_recurrent_layer(net, "LSTM", x, channels, units)
    return _append_classifier(net, net.Reshape(last_state, [-1, units]), units)


def build_transformer(tokens: int, width: int, layer_count: int) -> OnnxBuilder:
    net, x = OnnxBuilder(tokens, width, batch=1), "x"
    for _ in range(layer_count):
        attended = append_attention(net, x, tokens, width)
        x = net.Add(x, net.MatMul(attended, net.make_weights(width, width).T))
        x = net.LayerNormalization(x, net.rng.uniform(0.5, 1.5, width))
        hidden = net.Relu(net.MatMul(x, net.make_weights(2 * width, width).T))
        x = net.Add(x, net.MatMul(hidden, net.make_weights(width, 2 * width).T))
        x = net.LayerNormalization(x, net.rng.uniform(0.5, 1.5, width))
    return _append_classifier(net, net.ReduceMean(x, axes=[1], keepdims=0), width)


def _append_classifier(net: OnnxBuilder, x: str, feature_count: int) -> OnnxBuilder:
    net.Softmax(net.Gemm(x, net.make_weights(CLASS_COUNT, feature_count), transB=1))
    return net


BUILDERS: dict[str, Callable[[], OnnxBuilder]] = {
    "CNN, 16×16": partial(build_cnn, 16, (1, 8, 16)),
    "CNN, 64×64": partial(build_cnn, 64, (3, 16, 32, 32, 64)),
    "CNN, 224×224": partial(build_cnn, 224, (3, 16, 32, 64, 64, 128, 128)),
    "LSTM, 10 steps": partial(build_lstm, 10, 8, 16),
    "LSTM, 50 steps": partial(build_lstm, 50, 32, 64),
    "LSTM, 200 steps": partial(build_lstm, 200, 64, 256),
    "Transformer, 8 tokens": partial(build_transformer, 8, 16, 1),
    "Transformer, 32 tokens": partial(build_transformer, 32, 64, 2),
    "Transformer, 128 tokens": partial(build_transformer, 128, 128, 2),
}
