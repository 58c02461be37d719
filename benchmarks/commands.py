"""Time and peak memory of every command and of its Python call, and how they grow.

    python -m benchmarks.commands [commands] [growth] [steps]

Each measurement is a fresh process. A command's time includes start-up and imports; a Python call's
is taken after one import of what it needs. Builds of the design are never taken from the cache.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import fxflow
from benchmarks import zoo
from benchmarks.common import publish_table
from fxflow import tools
from tests.onnx_nets import OnnxBuilder
from tests.recurrent.networks import make_sequence_model

MODELS = ["jet_mlp_hls4ml", "mnist8_cntk", "kws_dscnn"]
BUDGET = "dsp=43,lut=6340"
SIMULATED_SAMPLES = 20

# A child's peak memory starts at its parent's, so a small launcher process starts it.
_LAUNCHER_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
_CALL_SCRIPT = """
import json, sys, time, fxflow
function, arguments, options = json.loads(sys.argv[1])
function = getattr(fxflow, function)
start = time.perf_counter()
function(*arguments, **options)
print(time.perf_counter() - start)
"""


@dataclass(frozen=True)
class Measurement:
    seconds: float
    megabytes: float
    stdout: str

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:.0f} MB"

    def format_ratio(self, baseline: "Measurement") -> str:
        time, memory = self.seconds / baseline.seconds, self.megabytes / baseline.megabytes
        return f"{time:.1f}× time, {memory:.1f}× memory"


def measure_python(*arguments: Any) -> Measurement:
    """Run Python. The memory is that of the largest process, compilers included."""
    launch = [sys.executable, "-S", "-c", _LAUNCHER_SCRIPT, sys.executable, *map(str, arguments)]
    process = subprocess.run(launch, stdout=subprocess.PIPE, text=True, check=True)
    *stdout, seconds, kilobytes = process.stdout.splitlines()
    return Measurement(float(seconds), int(kilobytes) / 1024, "\n".join(stdout))


def measure_command(name: str, *arguments: Any, **options: Any) -> Measurement:
    flags = [part for k, v in options.items() for part in (f"--{k.replace('_', '-')}", v)]
    return measure_python("-m", "fxflow", name, *arguments, *flags)


def measure_command_and_call(name: str, *arguments: Any, **options: Any) -> str:
    clear_build_cache()
    measurement = measure_command(name, *arguments, **options)
    clear_build_cache()
    call = json.dumps([name.replace("-", "_"), arguments, options], default=str)
    return f"{measurement} ({float(measure_python('-c', _CALL_SCRIPT, call).stdout):.2f} s)"


def use_private_cache(directory: Path) -> None:
    """Use `directory` as the cache, with links to the installed tools and compiled runtimes."""
    for kind in ("tools", "runtimes", "csim-headers"):
        (tools.get_cache_directory() / kind).mkdir(parents=True, exist_ok=True)
        (directory / kind).symlink_to(tools.get_cache_directory() / kind)
    os.environ["FXFLOW_CACHE"] = str(directory)


def warm_up_cache(directory: Path) -> None:
    """Run each tool once, so that one-time compilation is excluded from the measurements."""
    net = OnnxBuilder(4)
    net.Gemm("x", net.make_weights(2, 4), transB=1)
    design = fxflow.quantize(
        net.build_model(), net.make_samples(), bits=8, out=directory / "warm-up"
    )
    fxflow.emit_rtl(design)
    fxflow.emit_hls(design)
    for check in (fxflow.csim, fxflow.cosim, fxflow.verify, fxflow.report):
        check(design)


def clear_build_cache() -> None:
    for kind in ("simulators", "csim", "mappings"):
        shutil.rmtree(tools.get_cache_directory() / kind, ignore_errors=True)


def save_samples(model: zoo.Model, directory: Path) -> Path:
    path, samples = directory / "samples.npz", model.calibration_set[:2000]
    np.savez(path, x=samples.x, **({} if samples.y is None else {"y": samples.y}))
    return path


def time_model(name: str, directory: Path) -> dict[str, str]:
    model, design = zoo.get_model(name), directory / "design"
    data = save_samples(model, directory)
    data_options = {"data": data, **model.options}
    return {
        "analyze": measure_command_and_call(
            "analyze", model.path, **data_options, out=directory / "analysis"
        ),
        "quantize --bits 8": measure_command_and_call(
            "quantize", model.path, **data_options, bits=8, out=design
        ),
        "quantize": measure_command_and_call("quantize", model.path, **data_options, out=design),
        "run": measure_command_and_call("run", design, data=data, out=directory / "outputs.npy"),
        "emit-rtl": measure_command_and_call("emit-rtl", design, budget=BUDGET),
        "emit-hls": measure_command_and_call("emit-hls", design, budget=BUDGET),
        "vectors": measure_command_and_call(
            "vectors", design, data=data, out=directory / "vectors"
        ),
        "csim": measure_command_and_call("csim", design, data=data, samples=SIMULATED_SAMPLES),
        "cosim": measure_command_and_call("cosim", design, data=data, samples=SIMULATED_SAMPLES),
        "verify": measure_command_and_call("verify", design),
        "synth": str(measure_command("synth", design)),
        "report": measure_command_and_call("report", design),
    }


def time_commands(directory: Path) -> None:
    columns = []
    for name in MODELS:
        (directory / name).mkdir()
        columns.append(time_model(name, directory / name))
    rows = [[f"`{step}`", *(column[step] for column in columns)] for step in columns[0]]
    start_up = min(
        (measure_python("-m", "fxflow", "--help") for _ in range(5)), key=lambda t: t.seconds
    )
    rows.append(["`--help`", f"{start_up.seconds:.2f} s", "", ""])
    publish_table("commands", ["Command", *(f"`{name}`" for name in MODELS)], rows)


def time_growth(directory: Path) -> None:
    """A perceptron, with ten times the samples and with ten times the weights."""
    mnist = fxflow.load_data("mnist").x.reshape(-1, 784)
    for count in (5_000, 50_000):
        noise = np.random.default_rng(0).random((count, 784), np.float32)  # makes them distinct
        np.savez(directory / f"{count}.npz", x=np.resize(mnist, noise.shape) + noise / 100)
    for hidden in (100, 1000):
        net = OnnxBuilder(784)
        x = net.Relu(net.Gemm("x", net.make_weights(hidden, 784), transB=1))
        net.Gemm(x, net.make_weights(10, hidden), transB=1)
        onnx.save(net.build_model(), directory / f"{hidden}.onnx")

    def measure_steps(hidden: int, count: int) -> dict[str, Measurement]:
        model, data = directory / f"{hidden}.onnx", directory / f"{count}.npz"
        design = directory / f"design{hidden}_{count}"
        clear_build_cache()
        return {
            "quantize (search)": measure_command(
                "quantize", model, data=data, min_snr=30, out=design
            ),
            "quantize --bits 8": measure_command("quantize", model, data=data, bits=8, out=design),
            "quantize --test": measure_command(
                "quantize", model, data=directory / "5000.npz", test=data, bits=8, out=design
            ),
            "run": measure_command("run", design, data=data, out=directory / "outputs.npy"),
            "emit-rtl": measure_command("emit-rtl", design, budget=BUDGET),
            "emit-hls": measure_command("emit-hls", design),
            "vectors": measure_command("vectors", design, data=data, out=directory / "vectors"),
            "csim": measure_command("csim", design, data=data, samples=count // 50),
            "cosim": measure_command("cosim", design, data=data, samples=count // 250),
        }

    baseline, *scaled_runs = (
        measure_steps(100, 5_000),
        measure_steps(100, 50_000),
        measure_steps(1000, 5_000),
    )
    rows = [
        [
            f"`{step}`",
            str(measurement),
            *(scaled[step].format_ratio(measurement) for scaled in scaled_runs),
        ]
        for step, measurement in baseline.items()
    ]
    headings = ["Command", "79,400 weights, 5,000 samples", "10× samples", "10× weights"]
    publish_table("growth", headings, rows)


def time_steps(directory: Path) -> None:
    """An LSTM, with ten times the steps."""

    def measure_steps(steps: int) -> dict[str, Measurement]:
        model, data = directory / f"lstm{steps}.onnx", directory / f"lstm{steps}.npy"
        proto, net = make_sequence_model("LSTM", steps, channels=16, units=32, output=1)
        onnx.save(proto, model)
        np.save(data, net.make_samples(500))
        design = directory / f"lstm{steps}"
        return {
            "quantize --bits 8": measure_command("quantize", model, data=data, bits=8, out=design),
            "run": measure_command("run", design, data=data),
            "emit-rtl": measure_command("emit-rtl", design, budget=BUDGET),
            "emit-hls": measure_command("emit-hls", design),
            "csim": measure_command("csim", design, data=data, samples=SIMULATED_SAMPLES),
            "cosim": measure_command("cosim", design, data=data, samples=SIMULATED_SAMPLES),
        }

    baseline, scaled = measure_steps(20), measure_steps(200)
    rows = [[f"`{k}`", str(x), scaled[k].format_ratio(x)] for k, x in baseline.items()]
    publish_table("step growth", ["Command", "20 steps", "10× steps"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        use_private_cache(Path(temporary_directory))
        warm_up_cache(Path(temporary_directory))
        parts = {"commands": time_commands, "growth": time_growth, "steps": time_steps}
        for part in sys.argv[1:] or parts:
            parts[part](Path(temporary_directory))
