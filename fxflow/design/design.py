"""`Design`: the public API of a quantized network."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fxflow.datasets import DataLike, DataSchema, Dataset, DatasetStream, Split, stream_data
from fxflow.datasets.dataset import check_labels
from fxflow.datasets.loader import SamplesLike
from fxflow.design.summary import Summary
from fxflow.emulator.executor import run_netlist, trace_netlist
from fxflow.fixed_point import quantize_values, to_real
from fxflow.ir.feedback import StreamState
from fxflow.ir.graph import Graph, get_output_spec
from fxflow.ir.netlist import Netlist
from fxflow.ir.plan import QuantizationPlan
from fxflow.support.display import NotebookReprMixin
from fxflow.support.errors import InputError

if TYPE_CHECKING:
    from fxpmath import Fxp


@dataclass(frozen=True, eq=False)
class Design(NotebookReprMixin):
    """`model` is the float network as imported, and `netlist` what the hardware computes.

    `summary` holds the quantizer's results. `folder` is set once the design is stored.
    """

    model: Graph
    plan: QuantizationPlan
    netlist: Netlist
    summary: Summary = field(default_factory=Summary)
    folder: Path | None = None

    @property
    def has_loadable_weights(self) -> bool:
        return any(operation.is_loadable for operation in self.netlist.operations)

    def load_samples(
        self, source: DataLike, limit: int | None = None, split: Split = "test"
    ) -> Dataset:
        """Return the first `limit` samples of `source`, reshaped and scaled for this design."""
        return self.stream_samples(source, limit, split).collect_samples()

    def stream_samples(
        self, source: DataLike, limit: int | None = None, split: Split = "test"
    ) -> DatasetStream:
        """As `load_samples`, but read lazily in chunks."""
        model, schema = self.model, DataSchema.from_dict(self.summary.get("schema"))
        stream = stream_data(source, model.input_shapes, split=split, limit=limit, schema=schema)
        if not get_output_spec(model).accepts_labels or (
            stream.schema.class_names != schema.class_names
            and not stream.schema.check_classes(stream.name, get_output_spec(model))
        ):
            stream = replace(stream, chunks=(chunk.remove_labels() for chunk in stream.chunks))
        else:
            check_labels(stream.labels, get_output_spec(model), stream.name)
        return stream.match_range(self.summary.get("input_range"))

    def encode(self, x: SamplesLike) -> Any:
        """Return the raw input values for the samples `x`, in stream order.

        The result is a dictionary by input name if `x` is one, and otherwise an array.
        """
        raw_values = self.encode_ports(self.load_samples((x, None)).x)
        return raw_values if isinstance(x, Mapping) else raw_values[self.model.single_input.name]

    def encode_ports(self, x: NDArray) -> dict[str, NDArray]:
        """Return the raw values by input name, for the `x` of a dataset from `load_samples`."""
        streams = self.plan.graph.to_streams(x)
        return {
            port.name: quantize_values(streams[port.tensor.name], port.tensor.format)
            for port in self.netlist.inputs
        }

    def run(self, x: SamplesLike) -> Any:
        """Return the exact real values of the hardware's outputs, in the model's shapes.

        `x` is a dictionary of arrays by ONNX input name, or an array for a model with one input.
        The result is a dictionary by ONNX output name if `x` is one or if there are several
        outputs, and otherwise an array. Inputs overflow as they would at the core's ports.
        With `--state` or `--streaming`, `x` is one stream from its start.
        """
        state: StreamState = {}
        parts = [self.run_ports(chunk.x, state) for chunk in self.stream_samples((x, None)).chunks]
        outputs = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        if isinstance(x, Mapping) or len(outputs) > 1:
            return outputs
        return outputs[self.model.single_output.name]

    def run_ports(
        self, x: NDArray, state: StreamState | None = None
    ) -> dict[str, NDArray[np.float64]]:
        """Return the outputs by name, for the `x` of a dataset from `load_samples`.

        Pass the same `state`, initially empty, with consecutive parts of a stream.
        """
        state = {} if state is None else state
        # Batches are equal, since a short last one would cost as many Python calls as a full one.
        batch_count = max(round(len(x) / self.netlist.batch_size), 1)
        parts = [
            run_netlist(self.netlist, self.encode_ports(batch), state)
            for batch in np.array_split(x, batch_count)
        ]
        tensors = {
            port.tensor.name: to_real(
                np.concatenate([part[port.name] for part in parts]), port.tensor.fraction_bits
            )
            for port in self.netlist.outputs
        }
        return self.plan.from_streams(tensors)

    def run_prepared(self, x: NDArray) -> NDArray[np.float64]:
        """As `run_ports`, for the primary output only."""
        return self.run_ports(x)[self.plan.graph.primary_output.name]

    def tensor(self, name: str, x: SamplesLike) -> "Fxp":
        """Return a layer's output for the samples `x`, as (samples, rows, columns, channels)."""
        tensor = _select_by_name(self.netlist.tensors, name, "tensor")
        raw_values = trace_netlist(self.netlist, self.encode_ports(self.load_samples((x, None)).x))[
            name
        ]
        node = self.plan.graph.nodes_by_name.get(name)
        return _to_fxp(
            raw_values.reshape(len(raw_values), *(node.shape if node else (-1,))), tensor.format
        )

    def weights(self, name: str) -> "Fxp":
        """Return a layer's weights, as (outputs, rows, columns, channels per group)."""
        weights = _select_by_name(self.plan.weights, name, "layer with weights")
        format, max_shift = weights.format, int(weights.shifts.max())
        wide_format = type(format)(
            format.width + max_shift, format.integer + max_shift, format.signed
        )
        return _to_fxp(weights.raw_values << weights.shifts.reshape(-1, 1, 1, 1), wide_format)

    def __str__(self) -> str:
        return str(self.plan)


def _select_by_name(choices: Any, name: str, kind: str) -> Any:
    if name not in choices:
        raise InputError(f"no {kind} is named {name!r}; choose from {', '.join(choices)}")
    return choices[name]


def _to_fxp(raw_values: NDArray, format: Any) -> "Fxp":
    from fxpmath import Fxp

    return Fxp(
        raw_values.astype(np.int64), format.signed, format.width, format.fraction_bits, raw=True
    )
