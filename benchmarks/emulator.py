"""Throughput of `Design.run` against float32 onnxruntime and qonnx's executor, on one thread."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from threadpoolctl import threadpool_limits

import fxflow
from benchmarks import extended_models, zoo
from benchmarks.common import publish_table, run_baseline
from fxflow.datasets import load_data
from fxflow.design import Design
from fxflow.fixed_point import Format, to_real
from fxflow.ir.graph.graph import split_batches
from fxflow.ir.netlist.operations import Cast, MatVec, Reduce

BATCH_SIZES = (1, 4, 16, 32, 64, 256)
ROUND_COUNT = 7
MODEL_NAMES = {"ResNet-8": "cifar_resnet8", "DS-CNN": "kws_dscnn", "MobileNet": "vww_mobilenet"}


def measure_rates(
    jobs: list[Callable[[], Any]], samples: int, round_count: int = ROUND_COUNT
) -> list[float]:
    """Return each job's best samples per CPU second. Jobs are interleaved to equalize noise."""
    best = [0.0] * len(jobs)
    for _ in range(round_count):
        for index, job in enumerate(jobs):
            start = time.process_time()
            job()
            best[index] = max(best[index], samples / (time.process_time() - start))
    return best


def make_onnxruntime_jobs(path: Path, x: NDArray) -> list[Callable[[], Any]]:
    """onnxruntime over all of `x`, at each batch size."""
    model = onnx.load(path)
    del model.graph.value_info[:]
    for port in (model.graph.input[0], model.graph.output[0]):
        port.type.tensor_type.shape.dim[0].dim_param = "batch"
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    name, x = session.get_inputs()[0].name, x.astype(np.float32)
    return [
        lambda n=n: [session.run(None, {name: b}) for b in split_batches(x, n)] for n in BATCH_SIZES
    ]


def export_qonnx(design: Design) -> onnx.ModelProto:
    """Export a design of unpadded convolutions, mean pools and dense layers to QONNX."""
    nodes: list[onnx.NodeProto] = []
    tensors: list[onnx.TensorProto] = []

    def add_node(kind: str, *constants: Any, **attributes: Any) -> None:
        names = [f"c{len(tensors) + index}" for index in range(len(constants))]
        tensors.extend(map(numpy_helper.from_array, map(np.float32, constants), names))
        source = nodes[-1].output[0] if nodes else "x"
        nodes.append(helper.make_node(kind, [source, *names], [f"t{len(nodes)}"], **attributes))

    def add_quant(format: Format) -> None:
        mode = {"signed": int(format.signed), "narrow": 0, "rounding_mode": "HALF_UP"}
        add_node(
            "Quant", format.resolution, 0, format.width, domain="qonnx.custom_op.general", **mode
        )

    add_quant(design.netlist.single_input.format)
    is_flattened = False
    for operation in design.netlist.operations:
        match operation:
            case Cast():
                add_quant(operation.output.format)  # an unsigned format does the ReLU
            case Reduce(window=window):
                add_node("AveragePool", kernel_shape=window.kernel, strides=window.stride)
            case MatVec(window=window, shifts=shifts):
                fraction_bits = operation.weight_format.fraction_bits
                weights = to_real(operation.weights << shifts[:, None, None, None], fraction_bits)
                bias = to_real(operation.bias << shifts, operation.output.fraction_bits)
                if window.positions > 1:
                    add_node("Conv", weights.transpose(0, 3, 1, 2), bias)
                    continue
                if not is_flattened:
                    add_node("Transpose", perm=(0, 2, 3, 1))
                    add_node("Flatten")
                    is_flattened = True
                add_node("Gemm", weights.reshape(len(bias), -1), bias, transB=1)
    nodes[-1].output[0] = "y"
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, (1, *layout.shape))
        for name, layout in (
            ("x", design.model.single_input.layout),
            ("y", design.model.single_output.layout),
        )
    )
    opsets = [helper.make_opsetid("", 13), helper.make_opsetid("qonnx.custom_op.general", 1)]
    graph = helper.make_graph(nodes, "design", [x], [y], tensors)
    return helper.make_model(graph, ir_version=8, opset_imports=opsets)


def measure_qonnx_rate(design: Design, x: NDArray, directory: Path) -> float:
    onnx.save(export_qonnx(design), directory / "qonnx.onnx")
    np.save(directory / "x.npy", x)
    rate = run_baseline(
        "qonnx_rate.py", directory / "qonnx.onnx", directory / "x.npy", directory / "y.npy"
    )
    assert np.array_equal(np.load(directory / "y.npy"), design.run(x)), "qonnx's outputs differ"
    return rate


def measure_row(
    name: str, path: Path, design: Design, x: NDArray, qonnx: float | None = None
) -> list[Any]:
    fxflow_rate, *onnxruntime_rates = measure_rates(
        [lambda: design.run(x), *make_onnxruntime_jobs(path, x)], len(x)
    )
    best = max(onnxruntime_rates)
    cells = [
        name,
        round(fxflow_rate),
        f"{best:,.0f} (batch {BATCH_SIZES[onnxruntime_rates.index(best)]})",
    ]
    cells.append(f"{fxflow_rate / best:.1f}×")
    return cells + ([round(qonnx), f"{fxflow_rate / qonnx:.0f}×"] if qonnx else ["", ""])


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        path = Path(temporary_directory) / "mnistconv.onnx"
        fxflow.train("mnistconv", "mnist", out=path)
        design = fxflow.quantize(path, "mnist")
        x = load_data("mnist", design.model.single_input.layout.shape, split="test").x
        with threadpool_limits(1):
            rows = [
                measure_row(
                    "MnistConv",
                    path,
                    design,
                    x,
                    measure_qonnx_rate(design, x[:1000], Path(temporary_directory)),
                )
            ]
    for title, name in MODEL_NAMES.items():
        model = zoo.get_model(name)
        design = fxflow.quantize(model.path, model.calibration_set, **model.options)
        with threadpool_limits(1):
            rows.append(
                measure_row(title, model.path, design, design.load_samples(model.test_set, 256).x)
            )
    model = extended_models.get_model("mnist_lstm")
    calibration_set, test_set = model.read()
    design = fxflow.quantize(model.path, calibration_set)
    with threadpool_limits(1):
        rows.append(measure_row("`mnist_lstm`", model.path, design, test_set.x[:2000]))
    headings = ["Model", "fxflow", "onnxruntime, float32", "Ratio", "qonnx", "Ratio"]
    publish_table("emulator", headings, rows)


if __name__ == "__main__":
    main()
