"""MLPerf Tiny's classifiers on a Zynq-7020, and ResNet-8 on NN2FPGA's Kria K26.

    python -m benchmarks.mlperf_tiny [--estimate] [--design DIR] [NAME ...]

Results are cached under build/, so only the named cases are measured again. With --estimate, they
are the scheduler's estimates. --design uses a stored design in place of quantizing the model.
"""

import argparse
import json
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fxflow
from benchmarks import zoo
from benchmarks.common import publish_table
from fxflow.design import Design
from fxflow.support.files import write_file

RESULT_CACHE = Path("build/benchmarks/mlperf_tiny")
METRICS = {"latency": "Latency", "interval": "Interval", "lut": "LUT", "ff": "FF", "dsp": "DSP"}
METRICS |= {"bram": "BRAM18", "carry": "Carry cells"}
ZYNQ = {"part": "xc7z020", "budget": "lut=45000,dsp=220"}
KRIA = {"part": "xck26", "budget": "lut=40400,dsp=794,bram=116", "interval": 2048}
WHOLE_KRIA = {"part": "xck26", "interval": 1024}
FINETUNED = {"max_drop": 1, "finetune": True}


@dataclass(frozen=True)
class Case:
    title: str
    model: str
    quantize: dict[str, Any]
    emit: dict[str, Any]


# Each `max_drop` on the Zynq is the float accuracy minus MLPerf's threshold, or 1 for DS-CNN.
CASES = {
    "resnet": Case("ResNet-8", "cifar_resnet8", {"max_drop": 1.66, "prune": False}, ZYNQ),
    "dscnn": Case("DS-CNN", "kws_dscnn", {"max_drop": 1, "prune": False}, ZYNQ),
    "mobilenet": Case("MobileNet", "vww_mobilenet", {"max_drop": 5.6, "prune": False}, ZYNQ),
    "kria": Case("ResNet-8, `--finetune`", "cifar_resnet8", FINETUNED, KRIA),
    "whole-kria": Case("ResNet-8, `--finetune`", "cifar_resnet8", FINETUNED, WHOLE_KRIA),
}


def measure_hardware(design: Design, options: dict[str, Any], estimate_only: bool) -> dict:
    """Return the `estimated` metrics, and the `measured` ones from simulation and Yosys."""
    start = time.process_time()
    figures = fxflow.emit_rtl(design, **options).core.figures()
    estimated = figures | figures["resources"]
    result = {"estimated": {key: estimated[key] for key in METRICS}, "measured": None}
    print(result, f"emitted in {time.process_time() - start:.1f} CPU s", file=sys.stderr)
    if estimate_only:
        return result
    simulated = fxflow.cosim(design, samples=2, waveform=False, jobs=1)
    if not simulated.passed:
        sys.exit(str(simulated))
    print(simulated, file=sys.stderr)
    synthesized = fxflow.synth(design)
    measured = simulated.as_dict() | synthesized.resources
    return result | {
        "measured": {key: measured[key] for key in METRICS},
        "failures": synthesized.failures,
    }


def read_cached_results() -> list[tuple[Case, dict]]:
    paths = {name: RESULT_CACHE / f"{name}.json" for name in CASES}
    return [(CASES[name], json.loads(p.read_text())) for name, p in paths.items() if p.is_file()]


def publish_results() -> None:
    """Write the table, and exit with status 1 if a measured design exceeds its budget."""
    results = read_cached_results()
    rows = [
        [
            case.title + ("" if result["measured"] else " (**estimates**)"),
            case.emit["part"],
            *(result["measured"] or result["estimated"]).values(),
            result["accuracy"],
        ]
        for case, result in results
    ]
    headings = ["Design", "Part", *METRICS.values(), "Accuracy, float → fixed"]
    publish_table("mlperf tiny", headings, rows)
    if failures := [
        f"{case.title}: {failure}"
        for case, result in results
        for failure in result.get("failures", ())
    ]:
        sys.exit("\n".join(failures))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CASES))
    parser.add_argument("--estimate", action="store_true")
    parser.add_argument("--design", type=Path)
    options = parser.parse_args()
    for name in options.names or CASES:
        with tempfile.TemporaryDirectory() as directory:
            case = CASES[name]
            if options.design:
                design = fxflow.load(options.design)
            else:
                design = zoo.get_model(case.model).quantize(out=directory, **case.quantize)
            test = design.summary["test"]
            accuracy = f"{test['float_accuracy']:.2%} → {test['fixed_accuracy']:.2%}"
            print(name, accuracy, file=sys.stderr)
            result = measure_hardware(design, case.emit, options.estimate)
        write_file(RESULT_CACHE / f"{name}.json", json.dumps(result | {"accuracy": accuracy}))
    publish_results()


if __name__ == "__main__":
    main()
