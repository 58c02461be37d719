"""Recurrent layers and streams: hardware, error over long streams, and an LSTM beside hls4ml's.

    python -m benchmarks.recurrent [hardware] [streams] [hls4ml] [--cache DIRECTORY]

With --cache, the designs that `benchmarks.extended_models` left there are not quantized again.
`hls4ml` needs FXFLOW_PEERS, with hls4ml, onnx and torch.
"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import fxflow
from benchmarks.audio import generate_magnitudes
from benchmarks.common import publish_table, run_baseline
from benchmarks.extended_models import DTLN_STATE, UNLABELLED_BITS, get_model, read_mnist
from fxflow.design import Design
from tests.recurrent.networks import run_stream_reference

BUDGET = "lut=10000,dsp=90"
STEP_FACTOR = 10
STREAM_STEPS, WINDOW_STEPS = 10_000, 2_500
STREAM_INTERVALS = {"denoise_lstm_dtln": 1100, "mnist_tcn": 3000}
WIDTHS = (3, 4, 8)
SIMULATED_SAMPLES = 500


def get_design(name: str, cache: Path, directory: Path) -> Design:
    """Return the design of `benchmarks.extended_models`, in a directory of its own."""
    if (cache / name / "design.json").exists():
        return fxflow.load(shutil.copytree(cache / name, directory / name))
    model = get_model(name)
    bits = None if model.is_labelled else UNLABELLED_BITS
    data, _ = model.read()
    return fxflow.quantize(model.path, data, bits=bits, out=directory / name, **model.options)


def load_with_steps(name: str, steps: int) -> onnx.ModelProto:
    model = onnx.load(get_model(name).path)
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = steps
    del model.graph.value_info[:]
    return model


def measure_hardware(cache: Path, directory: Path) -> None:
    """The LSTM as trained, and with its formats on sequences of STEP_FACTOR images."""
    design, (data, _) = get_design("mnist_lstm", cache, directory), read_mnist()
    steps, channels = STEP_FACTOR * data.x.shape[1], data.x.shape[2]
    longer = fxflow.quantize(
        load_with_steps("mnist_lstm", steps),
        data.x[: 100 * STEP_FACTOR].reshape(-1, steps, channels),
        formats=design.folder / "formats.toml",
        out=directory / "longer",
    )
    rows = []
    for item in (design, longer):
        fxflow.emit_rtl(item, part="xck26", budget=BUDGET)
        if not (result := fxflow.cosim(item, samples=2)).passed:
            sys.exit(str(result))
        counts = fxflow.synth(item).as_dict()
        rows.append([item.model.sample_shape[0], result.latency, result.interval])
        rows[-1] += [counts[key] for key in ("lut", "ff", "dsp", "bram", "carry")]
        print(rows[-1], flush=True)
    headings = ["Steps", "Latency", "Interval", "LUT", "FF", "DSP", "BRAM18", "CARRY4"]
    publish_table("recurrent hardware", headings, rows)


def measure_stream(name: str, design: Design, x: np.ndarray, expected: np.ndarray) -> list:
    """Simulate `x` as one stream. `expected` is onnxruntime's result, with one row per step."""
    errors = design.run(x).reshape(expected.shape) - expected
    windows = np.split(errors[:STREAM_STEPS], STREAM_STEPS // WINDOW_STEPS)
    row = [f"`{name}`", len(expected), *(f"{np.sqrt(np.mean(w**2)):.2e}" for w in windows)]
    print(row, flush=True)
    fxflow.emit_rtl(design, part="xck26", interval=STREAM_INTERVALS[name])
    result = fxflow.cosim(design, x, len(x))
    print(result, flush=True)
    return [*row, f"{expected.std():.2f}", "bit-exact" if result.passed else "FAILS"]


def measure_streams(cache: Path, directory: Path) -> None:
    name, (data, test_set) = "mnist_tcn", read_mnist()
    options = {"bits": 8, "streaming": True, "out": directory / "tcn"}
    design = fxflow.quantize(get_model(name).path, data.x[:500], **options)
    x = test_set.x[: -(-STREAM_STEPS // test_set.x.shape[1])]
    sequence = x.reshape(1, -1, x.shape[2])
    model = load_with_steps(name, sequence.shape[1])
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": sequence})
    rows = [measure_stream(name, design, x, expected[0])]

    name, x = "denoise_lstm_dtln", generate_magnitudes(STREAM_STEPS, 2)
    expected = run_stream_reference(onnx.load(get_model(name).path), x, DTLN_STATE)
    rows.append(measure_stream(name, get_design(name, cache, directory), x, expected[:, 0]))
    starts = range(0, STREAM_STEPS, WINDOW_STEPS)
    headings = ["Model", "Steps", *(f"RMS error from {start:,}" for start in starts)]
    publish_table("streams", [*headings, "Output deviation", "`cosim`"], rows)
    if any(row[-1] == "FAILS" for row in rows):
        sys.exit("the RTL differs from the emulator")


def compare_with_hls4ml(cache: Path, directory: Path) -> None:
    path, (data, test_set) = get_model("mnist_lstm").path, read_mnist()
    x, labels = test_set.x[:SIMULATED_SAMPLES], test_set.y[:SIMULATED_SAMPLES]
    np.save(directory / "x.npy", x)
    rows = []
    for bits in WIDTHS:
        start = sum(os.times()[:4])
        design = fxflow.quantize(path, data.x[:500], bits=bits, out=directory / f"fxflow{bits}")
        seconds = ""
        if bits == WIDTHS[-1]:
            fxflow.emit_hls(design)
            if not (result := fxflow.csim(design, x)).passed:
                sys.exit(str(result))
            seconds = f"{sum(os.times()[:4]) - start:.0f}"
        peer = run_baseline("hls4ml_lstm.py", path, directory / "x.npy", directory / "peer", bits)
        classes = design.model.run(x).argmax(axis=1), design.run(x).argmax(axis=1), peer["classes"]
        accuracies = [f"{np.mean(labels == predicted):.1%}" for predicted in classes]
        rows.append([bits, *accuracies, seconds, f"{peer['cpu']:.0f}"])
        print(rows[-1], flush=True)
    headings = ["Bits", "Float", "fxflow", f"hls4ml {peer['version']}"]
    publish_table("lstm and hls4ml", [*headings, "fxflow, CPU s", "hls4ml, CPU s"], rows)


def main() -> None:
    parts = {
        "hardware": measure_hardware,
        "streams": measure_streams,
        "hls4ml": compare_with_hls4ml,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--cache", type=Path, metavar="DIRECTORY")
    options = parser.parse_args()
    if unknown_parts := set(options.parts) - parts.keys():
        parser.error(f"unknown parts {sorted(unknown_parts)}; choose from {', '.join(parts)}")
    for part in options.parts or parts:
        with tempfile.TemporaryDirectory() as directory:
            parts[part](options.cache or Path(directory, "none"), Path(directory))


if __name__ == "__main__":
    main()
