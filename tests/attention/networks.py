"""Small ONNX models of attention, normalization, upsampling and integer operators."""

import numpy as np

from tests.onnx_nets import OnnxBuilder


def append_attention(net, x, token_count, width, head_count=2, apply_mask=None):
    """Append self-attention over `x`, of shape (1, tokens, width), with one fused projection."""
    head_size = width // head_count
    fused = net.MatMul(x, net.make_weights(3 * width, width).T)
    fused = net.Reshape(fused, [-1, token_count, 3, head_count, head_size])
    q, k, v = (net.Gather(net.Transpose(fused, perm=[2, 0, 3, 1, 4]), i, axis=0) for i in range(3))
    scores = net.Div(net.MatMul(q, net.Transpose(k, perm=[0, 1, 3, 2])), float(np.sqrt(head_size)))
    weights = net.Softmax(apply_mask(scores) if apply_mask else scores, axis=-1)
    y = net.Transpose(net.MatMul(weights, v), perm=[0, 2, 1, 3])
    return net.Reshape(y, [-1, token_count, width])


def make_language_model(token_count=4, width=4, vocabulary_size=11):
    """Return a model with an embedding, a class token, positions and attention, and its samples."""
    net = OnnxBuilder(token_count, batch=1, dtype=np.int64)
    x = net.Gather(net.rng.standard_normal((vocabulary_size, width)), "x")
    x = net.Concat(net.rng.standard_normal((1, 1, width)), x, axis=1)
    x = net.Add(x, net.rng.standard_normal((token_count + 1, width)))
    x = net.Add(x, append_attention(net, x, token_count + 1, width))
    x = net.LayerNormalization(x, net.rng.uniform(0.5, 2, width), net.rng.standard_normal(width))
    net.MatMul(net.Gather(x, 0, axis=1), net.make_weights(3, width).T)
    return net.build_model(), net.rng.integers(0, vocabulary_size, (64, token_count))
