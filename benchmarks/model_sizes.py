"""The commands on a small, a medium and a large model of each kind, beside their peers.

python -m benchmarks.model_sizes
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from threadpoolctl import threadpool_limits

import fxflow
from benchmarks.commands import clear_build_cache, measure_command, use_private_cache, warm_up_cache
from benchmarks.common import publish_table, run_baseline
from benchmarks.emulator import make_onnxruntime_jobs, measure_rates
from benchmarks.generated_models import BUILDERS, CLASS_COUNT
from benchmarks.turnaround import HLS4ML_SETTINGS
from fxflow.design.store import read_emitted_metadata

SAMPLES, SIMULATED_SAMPLES = 256, 4
EMULATED_ELEMENTS = 1 << 20  # of the inputs whose rate is measured
MAX_COSIM_CYCLES = 50_000  # of latency; the larger cores take minutes
HEADINGS = ["Model", "Weights", "`quantize --bits 8`", "`emit-hls`", "`csim`", "hls4ml"]
HEADINGS += ["`emit-rtl`", "`cosim`", "Peak memory, MB", "Emulator ÷ onnxruntime"]


def time_hls4ml(model: Path, x: np.ndarray) -> str:
    """Return the seconds of a script that converts, compiles and predicts."""
    np.save(samples := model.with_name("simulated.npy"), x[:SIMULATED_SAMPLES])
    start = time.perf_counter()
    run_baseline("hls4ml_turnaround.py", model, samples, model.parent / "hls4ml", *HLS4ML_SETTINGS)
    return f"{time.perf_counter() - start:.1f}"


def measure_emulator_ratio(model: Path, design: fxflow.Design, x: np.ndarray) -> str:
    x = np.resize(x, (max(EMULATED_ELEMENTS // x[0].size, 8), *x.shape[1:]))
    with threadpool_limits(1):
        jobs = [lambda: design.run(x), *make_onnxruntime_jobs(model, x)]
        rate, *onnxruntime_rates = measure_rates(jobs, len(x), round_count=2)
    return f"{rate / max(onnxruntime_rates):.1f}×"


def measure_row(title: str, directory: Path) -> list[object]:
    net = BUILDERS[title]()
    model, data, out = directory / "model.onnx", directory / "x.npy", directory / "design"
    proto = net.build_model()
    output_type = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [1, CLASS_COUNT])
    proto.graph.output[0].type.CopyFrom(output_type)  # the peers need it declared
    onnx.save(proto, model)
    np.save(data, x := net.make_samples(SAMPLES))
    clear_build_cache()
    steps = [
        measure_command("quantize", model, data=data, bits=8, out=out),
        measure_command("emit-hls", out),
        measure_command("csim", out, data=data, samples=SIMULATED_SAMPLES),
        measure_command("emit-rtl", out),
    ]
    design = fxflow.load(out)
    if read_emitted_metadata(design, "rtl")["latency"] <= MAX_COSIM_CYCLES:
        steps.append(measure_command("cosim", out, data=data, samples=SIMULATED_SAMPLES))
    seconds = [f"{step.seconds:.1f}" for step in steps] + [""]
    row = [
        title,
        sum(node.weights.size for node in design.model.linear_nodes),
        *seconds[:3],
        time_hls4ml(model, x) if title.startswith("CNN") else "",
        *seconds[3:5],
        round(max(step.megabytes for step in steps)),
        measure_emulator_ratio(model, design, x),
    ]
    print(row, file=sys.stderr, flush=True)
    return row


def main() -> None:
    with tempfile.TemporaryDirectory() as root:
        use_private_cache(Path(root))
        warm_up_cache(Path(root))
        rows = [measure_row(title, Path(tempfile.mkdtemp(dir=root))) for title in BUILDERS]
    publish_table("model sizes", HEADINGS, rows)


if __name__ == "__main__":
    main()
