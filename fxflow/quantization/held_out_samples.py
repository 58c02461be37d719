"""Loads the samples of `--test` in blocks, so that memory does not grow with their number."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import cast

import numpy as np
from numpy.typing import NDArray

from fxflow.datasets import DataLike, Dataset, stream_data
from fxflow.datasets.file_array import FileArray
from fxflow.datasets.ranges import make_range_converter
from fxflow.datasets.schema import DataSchema
from fxflow.ir.graph import Graph
from fxflow.quantization.validation import remove_outliers

BLOCK_CHUNKS = 4  # outliers are detected within each block of this many chunks


def load_test_samples(
    source: DataLike, graph: Graph, schema: DataSchema, input_range: Sequence[float]
) -> Dataset:
    """Return the samples without outliers, scaled to `input_range`. Their `x` is a FileArray."""
    stream = stream_data(source, graph.input_shapes, split="test", schema=schema)
    x, labels, start = None, list[NDArray](), 0
    while chunks := list(islice(stream.chunks, BLOCK_CHUNKS)):
        block = replace(chunks[0], x=np.concatenate([chunk.x for chunk in chunks]))
        if x is None:
            specs = (port.spec for port in graph.outputs)
            header = replace(block, y=stream.labels).match_output(*specs)
        end = start + len(block)
        block = replace(block, y=None if header.y is None else header.y[start:end])
        block, _ = remove_outliers(block, graph.has_persistent_state, start)
        if x is None:
            convert = make_range_converter(block, input_range) or np.asarray
            x = FileArray(block.x.shape[1:], convert(block.x[:1]).dtype)
        x.append_samples(convert(block.x))
        labels += [] if block.y is None else [block.y]
        start = end
    y = None if header.y is None else np.concatenate(labels)
    return replace(header, x=cast(NDArray, x), y=y)
