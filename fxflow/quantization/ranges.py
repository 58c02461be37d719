"""Per-channel statistics of tensors, and the tensors whose channels need separate scales."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import isqrt

import numpy as np
from numpy.typing import NDArray

from fxflow.ir import graph as g
from fxflow.quantization.points import NORMALIZED_SUFFIX
from fxflow.support.errors import InputError

# Outputs whose standard deviations differ by more are weighted separately: two bits of precision.
MAX_UNIFORM_RATIO = 4.0
CONSTANT_RATIO = 1e-6  # a standard deviation below this fraction of the mean is float32 noise


@dataclass(frozen=True, eq=False)
class ChannelStatistics:
    """One value per channel."""

    mean: NDArray
    variance: NDArray
    low: NDArray
    high: NDArray

    @property
    def peak(self) -> NDArray:
        return np.maximum(-self.low, self.high)


def compute_finite_range(name: str, tensor: NDArray) -> tuple[float, float]:
    low, high = float(tensor.min()), float(tensor.max())
    if not np.isfinite([low, high]).all():
        raise InputError(
            f"layer {name} outputs NaN or infinity on these samples;"
            " check the model and their scale"
        )
    return low, high


def include_initial_states(graph: g.Graph, tensors: Mapping[str, NDArray]) -> dict[str, NDArray]:
    """Return the trace `tensors` with each initial state among the values of the state's format."""
    values = dict(tensors)
    for delay in graph.delay_nodes:
        if delay.inputs:
            values[delay.feedback] = np.hstack([tensors[delay.inputs[0]], values[delay.feedback]])
    return values


def measure_channels(
    graph: g.Graph, x: NDArray, views: Mapping[str, tuple[str, int]]
) -> dict[str, ChannelStatistics]:
    """Measure, for each key of `views`, a (tensor name, channel count) over the samples `x`."""
    batch_rows: dict[tuple[str, int], list[NDArray]] = {view: [] for view in views.values()}
    counts = []
    for tensors in graph.trace_batches(x) if views else ():
        counts.append(len(tensors[graph.inputs[0].tensor]))
        for (name, channels), rows in batch_rows.items():
            rows.append(_summarize_channels(tensors[name], channels))
            compute_finite_range(name, rows[-1][2:])
    statistics = {}
    for view, rows in batch_rows.items():
        table = np.stack(rows)
        mean, square = np.average(table[:, :2], axis=0, weights=counts)
        variance = np.maximum(square - mean**2, 0)
        statistics[view] = ChannelStatistics(mean, variance, table[:, 2].min(0), table[:, 3].max(0))
    return {key: statistics[view] for key, view in views.items()}


def _summarize_channels(tensor: NDArray, channels: int) -> NDArray:
    """Return the mean, the mean square, the minimum and the maximum of each channel."""
    # NumPy is slow to reduce onto a short last axis, so it first reduces rows of several pixels.
    pixel_count = tensor.size // channels
    row_pixels = next(n for n in range(isqrt(pixel_count), 0, -1) if pixel_count % n == 0)
    rows, shape = tensor.reshape(-1, row_pixels * channels), (-1, channels)
    values = rows.astype(np.float64)
    return np.stack(
        [
            values.sum(axis=0).reshape(shape).sum(axis=0) / pixel_count,
            np.einsum("ij,ij->j", values, values).reshape(shape).sum(axis=0) / pixel_count,
            rows.min(axis=0).reshape(shape).min(axis=0),
            rows.max(axis=0).reshape(shape).max(axis=0),
        ]
    )


def iterate_sources(graph: g.Graph, name: str) -> Iterator[g.Node]:
    """Yield the node `name` and those upstream whose values reach it at the same scale."""
    names = {name}
    for node in reversed(graph.nodes):
        if node.name in names:
            yield node
            if node.traits.preserves_scale:
                names.update(node.inputs)


def find_unmixed_layers(graph: g.Graph) -> set[str]:
    """Return the linear layers whose channels reach the output or a normalization unmixed."""
    end_names = [node.inputs[0] for node in graph.nodes if node.name.endswith(NORMALIZED_SUFFIX)]
    sources = (
        n
        for end_name in [*end_names, *(port.tensor for port in graph.outputs)]
        for n in iterate_sources(graph, end_name)
    )
    return {node.name for node in sources if isinstance(node, g.Linear)}


def find_varying_channels(mean: NDArray, variance: NDArray) -> NDArray:
    """Return a mask of the channels that are not constant."""
    return variance > np.square(CONSTANT_RATIO * mean)


def compute_error_weights(mean: NDArray, variance: NDArray) -> NDArray | None:
    """Return the weight of each output's squared error, or None if the outputs are on one scale.

    The weights are inverse variances, and zero for constant outputs.
    """
    varying = find_varying_channels(mean, variance)
    if not varying.any() or variance.max() <= MAX_UNIFORM_RATIO**2 * variance[varying].min():
        return None
    return varying / np.where(varying, variance, 1)
