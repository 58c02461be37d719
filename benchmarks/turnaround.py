"""From an ONNX file to finished C simulation of 1,000 MnistConv images, against hls4ml."""

import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np

import fxflow
from benchmarks.commands import clear_build_cache, measure_command, measure_python
from benchmarks.common import publish_table, run_baseline
from fxflow import tools

IMAGES = 1000
ROUND_COUNT = 3
HLS4ML_VERSION = "1.3.1"
HLS4ML_SETTINGS = ("io_stream", "Latency")

_CALLS_SCRIPT = """
import sys, time
from fxflow import csim, emit_hls, quantize
times = [time.perf_counter()]
design = quantize(sys.argv[1], "mnist", bits=8, out=sys.argv[2])
emit_hls(design)
times.append(time.perf_counter())
assert csim(design, "mnist", int(sys.argv[3])).passed
print(times[1] - times[0], time.perf_counter() - times[1])
"""


def time_commands(model: Path, design: Path) -> list[float]:
    """Return the wall-clock seconds of each command, from the start of its interpreter."""
    clear_build_cache()
    return [
        measure_command("quantize", model, data="mnist", bits=8, out=design).seconds,
        measure_command("emit-hls", design).seconds,
        measure_command("csim", design, data="mnist", samples=IMAGES).seconds,
    ]


def time_calls(model: Path, design: Path) -> list[float]:
    clear_build_cache()
    return list(
        map(float, measure_python("-c", _CALLS_SCRIPT, model, design, IMAGES).stdout.split())
    )


def time_round(model: Path, directory: Path) -> dict[str, list[float]]:
    """Return the seconds of each step, for each way of running either tool, from an empty cache."""
    cache = directory / "cache"
    cache.mkdir()
    (cache / "tools").symlink_to(tools.get_cache_directory() / "tools")
    with patch.dict("os.environ", FXFLOW_CACHE=str(cache)):
        steps = {name: time_commands(model, directory / name) for name in ("first", "later")}
        steps["calls"] = time_calls(model, directory / "calls")

    design = fxflow.load(directory / "later")
    np.save(directory / "x.npy", x := design.load_samples("mnist", IMAGES).x)
    arguments = model, directory / "x.npy", directory / "hls4ml", *HLS4ML_SETTINGS
    start = time.perf_counter()
    baseline = run_baseline("hls4ml_turnaround.py", *arguments)
    process_seconds = time.perf_counter() - start
    if baseline["version"] != HLS4ML_VERSION:
        sys.exit(f"FXFLOW_PEERS has hls4ml {baseline['version']}; install {HLS4ML_VERSION}")
    if (agreement := np.mean(design.run(x).argmax(axis=1) == baseline["classes"])) < 0.95:
        sys.exit(f"hls4ml matches fxflow's class on only {agreement:.1%} of the images")
    convert_seconds, simulation_seconds = baseline["wall"][0], sum(baseline["wall"][1:])
    return steps | {
        "hls4ml script": [process_seconds - simulation_seconds, simulation_seconds],
        "hls4ml calls": [convert_seconds, simulation_seconds],
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as root:
        model = Path(root, "model.onnx")
        fxflow.train("mnistconv", "mnist", epochs=2, out=model)
        rounds = [time_round(model, Path(tempfile.mkdtemp(dir=root))) for _ in range(ROUND_COUNT)]
    best = {name: min((steps[name] for steps in rounds), key=sum) for name in rounds[0]}

    def format_row(title: str, name: str, reference: str) -> list[str]:
        steps = best[name]
        seconds = [sum(steps[:-1]), steps[-1], sum(steps)]
        return [title, *(f"{s:.1f}" for s in seconds), f"{sum(steps) / sum(best[reference]):.0%}"]

    rows = [
        format_row("fxflow's three commands", "later", "hls4ml script"),
        format_row("The same, on a machine's first run", "first", "hls4ml script"),
        format_row(f"hls4ml {HLS4ML_VERSION}, as a script", "hls4ml script", "hls4ml script"),
        format_row("fxflow from Python, after its imports", "calls", "hls4ml calls"),
        format_row("hls4ml, after its imports", "hls4ml calls", "hls4ml calls"),
    ]
    headings = ["Tool", "To C++, s", "Build and simulate, s", "Total, s", "Of hls4ml's time"]
    publish_table("turnaround", headings, rows)


if __name__ == "__main__":
    main()
