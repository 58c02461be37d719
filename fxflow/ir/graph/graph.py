"""The float network, and the named ports that map the model's arrays to its tensors."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import prod

import numpy as np
from numpy.typing import NDArray

from fxflow.ir.feedback import StreamState, find_reachable, order_components, run_tasks
from fxflow.ir.graph.nodes import Linear, Node
from fxflow.ir.graph.recurrent import Delay, History, list_dependencies, make_node_task
from fxflow.ir.graph.stateful import Stateful
from fxflow.ir.output_spec import OutputSpec
from fxflow.ir.ports import get_single_port
from fxflow.support.display import NotebookReprMixin
from fxflow.support.threads import map_in_threads

MAX_COLOR_PLANES = 4
BATCH_ELEMENTS = 1 << 19  # 2 MiB of float32, so that a batch's largest array fits in L2 cache


@dataclass(frozen=True, eq=False)
class Layout:
    """One sample's `shape` in the model. Stream element i is its flat element `order[i]`."""

    shape: tuple[int, ...]
    order: NDArray | None = None

    @property
    def size(self) -> int:
        return prod(self.shape)

    @cached_property
    def _has_color_planes(self) -> bool:
        """Whether the stream interleaves the few planes along the first axis."""
        if self.order is None or self.shape[0] > MAX_COLOR_PLANES:
            return False
        return np.array_equal(self.order, np.arange(self.size).reshape(self.shape[0], -1).T.ravel())

    def to_stream(self, x: NDArray) -> NDArray:
        flat = x.reshape(len(x), self.size)
        if self._has_color_planes:  # twice as fast as `take`
            planes = np.split(flat, self.shape[0], axis=1)
            return np.stack(planes, axis=2).reshape(flat.shape)
        return flat if self.order is None else flat.take(self.order, axis=1)

    def from_stream(self, x: NDArray) -> NDArray:
        flat = x if self.order is None else x[:, np.argsort(self.order)]
        return flat.reshape(len(x), *self.shape)


@dataclass(frozen=True, eq=False)
class InputPort:
    """The model input `name`, which feeds the `Input` node named `tensor`."""

    name: str
    tensor: str
    layout: Layout


@dataclass(frozen=True, eq=False)
class OutputPort:
    """The model output `name`, which reads the node named `tensor`."""

    name: str
    tensor: str
    layout: Layout
    spec: OutputSpec


@dataclass(frozen=True, eq=False)
class Graph(NotebookReprMixin):
    """Nodes in topological order, starting with one `Input` node for each of `inputs`.

    A batch `x` is a single array of shape (samples, *sample_shape). With several inputs, each row
    is the concatenation of their flattened samples, so that splitting and shuffling the rows keeps
    the inputs aligned. With `has_persistent_state`, its rows are consecutive samples of one stream.
    """

    nodes: tuple[Node, ...]
    inputs: tuple[InputPort, ...]
    outputs: tuple[OutputPort, ...]

    @property
    def single_input(self) -> InputPort:
        """The only input. Raises InputError if there are several."""
        return get_single_port(self.inputs, "input")

    @property
    def single_output(self) -> OutputPort:
        """The only output. Raises InputError if there are several."""
        return get_single_port(self.outputs, "output")

    @property
    def primary_output(self) -> OutputPort:
        """The output that labels and the summary's metrics refer to: a classifier's, if any."""
        return min(
            self.outputs,
            key=lambda port: (
                not port.spec.accepts_labels,
                not port.spec.is_classifier,
                port.spec.is_ambiguous,
            ),
        )

    @property
    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of one sample of each input, by port name."""
        return {port.name: port.layout.shape for port in self.inputs}

    @property
    def has_float_head(self) -> bool:
        return any(port.spec.float_head for port in self.outputs)

    @property
    def sample_shape(self) -> tuple[int, ...]:
        """The shape of one row of a batch."""
        if len(self.inputs) == 1:
            return self.inputs[0].layout.shape
        return (sum(port.layout.size for port in self.inputs),)

    @property
    def input_nodes(self) -> tuple[Node, ...]:
        return self.nodes[: len(self.inputs)]

    @property
    def layer_nodes(self) -> tuple[Node, ...]:
        """Every node except the inputs."""
        return self.nodes[len(self.inputs) :]

    @property
    def output_nodes(self) -> tuple[Node, ...]:
        return tuple(self.nodes_by_name[port.tensor] for port in self.outputs)

    @cached_property
    def nodes_by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    @property
    def linear_nodes(self) -> list[Linear]:
        return [node for node in self.nodes if isinstance(node, Linear)]

    @property
    def stateful_nodes(self) -> list[Stateful]:
        return [node for node in self.nodes if isinstance(node, Stateful)]

    @cached_property
    def dependencies(self) -> dict[str, tuple[str, ...]]:
        """The inputs and the feedback of each node."""
        return {node.name: list_dependencies(node) for node in self.nodes}

    @cached_property
    def loop_names(self) -> frozenset[str]:
        """The names of the nodes that lie on a feedback cycle."""
        loops = (names for names in order_components(self.dependencies) if names[1:])
        return frozenset(name for names in loops for name in names)

    @property
    def delay_nodes(self) -> list[Delay]:
        return [node for node in self.nodes if isinstance(node, Delay)]

    @property
    def has_persistent_state(self) -> bool:
        """Whether a sample's outputs depend on the samples before it."""
        return any(delay.is_persistent for delay in self.delay_nodes) or any(
            isinstance(node, History) for node in self.nodes
        )

    @property
    def max_threads(self) -> int | None:
        """The limit on concurrent batches. A stream's are in order, and loops hold the GIL."""
        return 1 if self.delay_nodes or self.has_persistent_state else None

    @property
    def batch_size(self) -> int:
        """The number of samples per batch."""
        patches = [
            n.window.positions * n.window.taps * n.window.channels for n in self.linear_nodes
        ]
        return max(1, BATCH_ELEMENTS // max(patches + [node.size for node in self.nodes]))

    def get_consumers(self, name: str) -> list[Node]:
        return [node for node in self.nodes if name in self.dependencies[node.name]]

    def replace_output_spec(self, spec: OutputSpec) -> "Graph":
        """Return the graph with `spec` on its primary output."""
        primary = self.primary_output
        outputs = (replace(port, spec=spec) if port is primary else port for port in self.outputs)
        return replace(self, outputs=tuple(outputs))

    def select_output(self, name: str) -> "Graph":
        """Return the subgraph that computes the output `name`. It keeps every input."""
        (port,) = (port for port in self.outputs if port.name == name)
        live = find_reachable(self.dependencies, [port.tensor, *(n.name for n in self.input_nodes)])
        return Graph(tuple(node for node in self.nodes if node.name in live), self.inputs, (port,))

    def split_inputs(self, x: NDArray) -> dict[str, NDArray]:
        """Return each input's part of the batch `x`, by port name, in the model's shape."""
        offsets = np.cumsum([port.layout.size for port in self.inputs])
        parts = np.split(x.reshape(len(x), offsets[-1]), offsets[:-1], axis=1)
        return {
            port.name: part.reshape(len(x), *port.layout.shape)
            for port, part in zip(self.inputs, parts, strict=True)
        }

    def to_streams(self, x: NDArray) -> dict[str, NDArray]:
        """Return each input's part of the batch `x`, by tensor name, in stream order."""
        parts = self.split_inputs(x)
        return {port.tensor: port.layout.to_stream(parts[port.name]) for port in self.inputs}

    def from_streams(self, tensors: Mapping[str, NDArray]) -> dict[str, NDArray]:
        """Return the outputs among `tensors`, by port name, in the model's shape."""
        return {port.name: port.layout.from_stream(tensors[port.tensor]) for port in self.outputs}

    def trace(self, x: NDArray, state: StreamState | None = None) -> dict[str, NDArray]:
        """Return every node's tensor, in stream order, for the batch `x`.

        The batch continues the stream of `state`, which is updated; by default it starts one.
        """
        tensors = {
            name: stream.astype(np.result_type(stream, np.float32))
            for name, stream in self.to_streams(x).items()
        }
        state = {} if state is None else state
        run_tasks([make_node_task(node, state) for node in self.layer_nodes], tensors, state)
        return tensors

    def trace_batches(self, x: NDArray) -> Iterator[dict[str, NDArray]]:
        """Yield the `trace` of each `batch_size` samples of `x`, as one stream."""
        state: StreamState = {}
        batches = split_batches(x, self.batch_size)
        return map_in_threads(partial(self.trace, state=state), batches, self.max_threads)

    def run_outputs(self, x: NDArray) -> dict[str, NDArray]:
        """Return every output by port name, in the model's shape, before host postprocessing."""
        parts = [self.from_streams(tensors) for tensors in self.trace_batches(x)]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def run_primary(self, x: NDArray) -> NDArray:
        """As `run_outputs`, for the primary output alone."""
        return self.run_outputs(x)[self.primary_output.name]

    def run(self, x: NDArray) -> NDArray:
        """As `run_outputs`, for a graph with one output."""
        return self.run_outputs(x)[self.single_output.name]

    def __str__(self) -> str:
        return "\n".join(
            f"{node.name} = {type(node).__name__}({', '.join(list_dependencies(node))}):"
            f" {node.shape}"
            for node in self.nodes
        )


def split_batches(x: NDArray, size: int) -> Iterator[NDArray]:
    return (x[start : start + size] for start in range(0, len(x), size))
