"""The scheduler's estimates against simulation and Yosys, on designs they were not fitted to.

    python -m benchmarks.estimates

The large designs are those that `benchmarks.mlperf_tiny` has measured, so run that first.
"""

import sys
import tempfile

import fxflow
from benchmarks import zoo
from benchmarks.common import publish_table
from benchmarks.mlperf_tiny import measure_hardware, read_cached_results
from fxflow.support.parallel import map_tasks

# (model, bits, part, budget). Replace any design that is used to fit the cost model.
DESIGNS = [
    ("mnist8_cntk", 8, "xc7z020", "lut=2100,dsp=4"),
    ("mnist_lenet5_torch13", 2, "xc7a100t", "lut=2500,dsp=32"),
    ("fashion_mlp_tf2onnx", 3, "xc7a100t", "lut=1900,dsp=20"),
    ("jet_mlp_hls4ml", 3, "xc7a200t", "lut=3100,dsp=14"),
    ("conv1d_hls4ml", 4, "xc7a200t", "lut=3300,dsp=0"),
    ("mnist8_cntk", 4, "xczu3eg", "lut=2500,dsp=0"),
    ("mnist_cnn_keras2onnx", 3, "xczu3eg", "lut=1400,dsp=14"),
    ("mnist_sigmoid_keras2onnx", 6, "xczu3eg", "lut=2800,dsp=10"),
    ("mnist8_cntk", 4, "ecp5-25f", "lut=3500,dsp=8"),
    ("jet_mlp_hls4ml", 5, "ecp5-45f", "lut=3000,dsp=12"),
    ("mnist_cnn_keras2onnx", 4, "ecp5-25f", "lut=2500,dsp=0"),
    ("q_mnist_tfc_w2a2_qonnx", 2, "ecp5-85f", "lut=3000,dsp=0"),
    ("conv1d_hls4ml", 4, "ice40up5k", "lut=2500,dsp=4"),
    ("jet_mlp_hls4ml", 4, "ice40up5k", "lut=2000,dsp=8"),
    ("mnist_cnn_keras2onnx", 3, "gw1nr-9", "lut=2500,dsp=4"),
    ("fashion_mlp_tf2onnx", 2, "gw1nr-9", "lut=2000,dsp=0"),
]
TOLERANCES = {"latency": 0, "interval": 0, "lut": 0.1, "bram": 0.1, "dsp": 0}


def measure_design(row: tuple[str, int, str, str]) -> tuple[str, dict, dict]:
    name, bits, part, budget = row
    model, options = zoo.get_model(name), {"part": part, "budget": budget}
    with tempfile.TemporaryDirectory() as directory:
        design = fxflow.quantize(
            model.path, model.calibration_set[:200], bits=bits, out=directory, **model.options
        )
        result = measure_hardware(design, options, estimate_only=False)
    print(name, part, result, file=sys.stderr, flush=True)
    return f"`{name}`, {bits} bits", options, result


def list_violations(result: dict) -> list[str]:
    estimated, measured = result["estimated"], result["measured"]
    violations = [
        key
        for key, tolerance in TOLERANCES.items()
        if abs(estimated[key] - measured[key]) > tolerance * measured[key]
    ]
    return violations + ["budget"] * bool(result["failures"])


def main() -> None:
    results = [(case.title, case.emit, x) for case, x in read_cached_results() if x["measured"]]
    results += map_tasks(measure_design, DESIGNS)
    rows = [
        [
            title,
            options["part"] + (f", `{options['budget']}`" if "budget" in options else ""),
            *(f"{result['measured'][key]:,} / {result['estimated'][key]:,}" for key in TOLERANCES),
            ", ".join(list_violations(result)),
        ]
        for title, options, result in results
    ]
    headings = ["Design", "Budget", "Latency", "Interval", "LUT", "BRAM18", "DSP", "Misses"]
    publish_table("estimates", headings, rows)
    if miss_count := sum(bool(row[-1]) for row in rows):
        sys.exit(f"{miss_count} of {len(rows)} designs are out of tolerance")


if __name__ == "__main__":
    main()
