"""The models of `models/extended`: each through `quantize`, then both back ends and `verify`.

    python -m benchmarks.extended_models [NAME ...] [--cache DIRECTORY]

A labelled model must keep the default constraint on unseen samples, and any other must reach 30 dB
at 16 bits. With --cache, each model's design and row are kept there, and only the named models and
those without a row are measured. The table in the docs is rewritten once every model has a row.
"""

import argparse
import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import fxflow
from benchmarks import zoo
from benchmarks.audio import generate_magnitudes
from benchmarks.common import get_shared_directory, publish_table
from fxflow.datasets import Dataset, load_data
from fxflow.design import Design
from fxflow.quantization.constraint import DEFAULT_MAX_DROP

UNLABELLED_BITS = 16
DTLN_STATE = {"input_3": "tf_op_layer_stack_2"}
MIN_SQNR = 30  # dB
MULTIPLY_ADDS_PER_CYCLE = 64  # approximate; small cores build quickly
HEADINGS = ["Model", "Formats", "Unseen samples", "Float accuracy", "Fixed accuracy", "SQNR"]
HEADINGS += ["`verify`"]
PART = "xc7z020"
HARDWARE_HEADINGS = [
    "Model",
    "Budget",
    "Latency",
    "Interval",
    "LUT",
    "CARRY4",
    "FF",
    "DSP",
    "BRAM18",
]


@dataclass(frozen=True)
class ExtendedModel:
    """`read` returns the calibration and test data. `options` are keywords for `quantize`.

    With a `budget`, the core is the fastest within it on `PART`, and is also synthesized.
    """

    name: str
    read: Callable[[], tuple[Any, Any]]
    is_labelled: bool = True
    options: dict[str, Any] = field(default_factory=dict)
    budget: str | None = None

    @property
    def path(self) -> Path:
        return get_shared_directory() / "models" / "extended" / f"{self.name}.onnx"


def read_mnist() -> list[Dataset]:
    """Return disjoint sets of MNIST's test images, with pixels in 0..1."""
    images = load_data(get_shared_directory() / "data" / "mnist" / "t10k-images-idx3-ubyte.gz")
    calibration_set, test_set = zoo.split_dataset(images)
    return [
        Dataset(data.x.reshape(-1, 28, 28).astype(np.float32) / 255, data.y, data.name)
        for data in (calibration_set[: zoo.MNIST_CALIBRATION_SAMPLES], test_set)
    ]


def read_noisy_mnist() -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    images = (data.x[:500, None] for data in read_mnist())
    return [np.clip(x + rng.normal(0, 0.3, x.shape), 0, 1).astype(np.float32) for x in images]


def read_mnist_with_profiles() -> list[dict[str, np.ndarray]]:
    return [
        {"image": data.x[:, None], "profile": data.x.sum(axis=2), "y": data.y}
        for data in read_mnist()
    ]


def read_bgr_images(side: int = 32, count: int = 100) -> list[np.ndarray]:
    images = np.load(get_shared_directory() / "data" / "vww_1000.npz")["x"][: 2 * count]
    resized = np.stack([np.asarray(Image.fromarray(x).resize((side, side))) for x in images])
    return np.split(np.moveaxis(resized[..., ::-1], -1, 1), 2)


def read_quantized_mfccs() -> list[np.ndarray]:
    """Return random int8 features. No recordings for this model are available."""
    x = np.random.default_rng(0).normal(-60, 30, (1000, 30, 1, 40))
    return np.split(np.clip(x, -128, 127).astype(np.int8), 2)


def read_magnitudes() -> list[np.ndarray]:
    return [generate_magnitudes(2000, seed) for seed in (0, 1)]


def generate_normal(count: int, *shape: int, scale: float = 1.0) -> list[np.ndarray]:
    x = np.random.default_rng(0).normal(0, scale, (2 * count, *shape))
    return np.split(x.astype(np.float32), 2)


def list_models() -> list[ExtendedModel]:
    return [
        ExtendedModel("jet_mlp_openml", zoo.get_model("jet_mlp_openml").read),
        ExtendedModel("mnist_lstm", read_mnist),
        ExtendedModel("mnist_conv_gru", read_mnist),
        ExtendedModel("mnist_tcn", read_mnist),
        ExtendedModel("denoise_lstm_dtln", read_magnitudes, False, {"state": DTLN_STATE}),
        ExtendedModel("mnist_transformer", read_mnist, budget="lut=15000,dsp=200"),
        ExtendedModel("mnist_fusion", read_mnist_with_profiles),
        ExtendedModel("q_mnist_tfc_w1a1_qonnx", read_mnist),
        ExtendedModel("mnist_unet", read_noisy_mnist, False),
        ExtendedModel("face_yunet", read_bgr_images, False),
        ExtendedModel("q_wakeword_conv1d_int8", read_quantized_mfccs, False),
        ExtendedModel("policy_3dball", lambda: generate_normal(500, 8), False),
        ExtendedModel("q_radioml_vgg10", lambda: generate_normal(50, 2, 1024, scale=0.7), False),
    ]


def get_model(name: str) -> ExtendedModel:
    return next(model for model in list_models() if model.name == name)


def measure_min_sqnr(design: Design, test_set: Any) -> float:
    """Return the SQNR of the least accurate output tensor, in dB."""
    x = design.load_samples(test_set).x
    expected, actual = design.model.run_outputs(x), design.run_ports(x)
    ratios = (y.var() / np.square(actual[name] - y).mean() for name, y in expected.items())
    return float(10 * np.log10(min(ratios)))


def measure_model(model: ExtendedModel, directory: Path) -> dict[str, Any]:
    """Return the model's `row` of the table, and whether it `passed`."""
    calibration_set, test_set = model.read()
    bits = None if model.is_labelled else UNLABELLED_BITS
    design = fxflow.quantize(
        model.path, calibration_set, test=test_set, bits=bits, out=directory, **model.options
    )
    test = design.summary["test"]
    if model.is_labelled and test["float_accuracy"] is None:  # an output per step; the last counts
        outputs = design.model.run(test_set.x), design.run(test_set.x)
        before, after = (np.mean(y[:, -1].argmax(axis=1) == test_set.y) for y in outputs)
        test |= {"float_accuracy": before, "fixed_accuracy": after, "drop": 100 * (before - after)}
    print(model.name, test, file=sys.stderr, flush=True)
    multiply_adds = sum(node.multiply_adds for node in design.model.linear_nodes)
    min_interval = 4 * max(node.size for node in design.model.nodes)
    interval = max(multiply_adds // MULTIPLY_ADDS_PER_CYCLE, min_interval)
    if model.budget:
        fxflow.emit_rtl(design, part=PART, budget=model.budget)
    else:
        fxflow.emit_rtl(design, part="xck26", interval=interval)
    fxflow.emit_hls(design)
    result = fxflow.verify(design, waveform=False)
    print(result, file=sys.stderr, flush=True)
    row = [f"`{model.name}`", f"{bits} bits" if bits else "Searched", test["samples"]]
    row += [f"{test[key]:.2%}" if not bits else "" for key in ("float_accuracy", "fixed_accuracy")]
    sqnr = test["snr"] if bits is None else measure_min_sqnr(design, test_set)
    row += [f"{sqnr:.0f} dB", "passes" if result.passed else "FAILS"]
    is_accurate = test["drop"] <= DEFAULT_MAX_DROP if model.is_labelled else sqnr >= MIN_SQNR
    outcome = {"row": row, "passed": bool(is_accurate and result.passed)}
    if model.budget:
        simulated, synthesized = (
            fxflow.cosim(design, samples=4, waveform=False),
            fxflow.synth(design),
        )
        counts = [synthesized.resources[name] for name in ("lut", "carry", "ff", "dsp", "bram")]
        outcome["hardware"] = [row[0], model.budget, simulated.latency, simulated.interval, *counts]
        outcome["passed"] &= simulated.passed and synthesized.passed
    return outcome


def measure_models(names: list[str], cache_directory: Path) -> None:
    models = {model.name: model for model in list_models()}
    if unknown_names := set(names) - models.keys():
        sys.exit(f"unknown models {sorted(unknown_names)}; choose from {', '.join(models)}")
    paths = {name: cache_directory / f"{name}.json" for name in models}
    for name in names or [name for name in models if not paths[name].exists()]:
        shutil.rmtree(cache_directory / name, ignore_errors=True)
        outcome = measure_model(models[name], cache_directory / name)
        paths[name].write_text(json.dumps(outcome))
        print(*outcome["row"], *outcome.get("hardware", ()), sep=" | ", flush=True)
    outcomes = {name: json.loads(path.read_text()) for name, path in paths.items() if path.exists()}
    if len(outcomes) == len(models):
        publish_table("extended models", HEADINGS, [item["row"] for item in outcomes.values()])
        rows = [item["hardware"] for item in outcomes.values() if "hardware" in item]
        publish_table("extended hardware", HARDWARE_HEADINGS, rows)
    if failed_names := [name for name, item in outcomes.items() if not item["passed"]]:
        sys.exit(f"missed the targets: {', '.join(failed_names)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--cache", type=Path, metavar="DIRECTORY")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        measure_models(options.names, options.cache or Path(temporary_directory))


if __name__ == "__main__":
    main()
