"""The reference designs: simulated cycles, and Yosys's and nextpnr's results.

    python -m benchmarks.hardware [--estimate] [NAME ...]

Rows are cached under build/, so only the named designs are measured again.
With --estimate, the rows hold the scheduler's estimates, and are marked as such.
"""

import json
import sys
import tempfile
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import fxflow
from benchmarks import zoo
from benchmarks.common import publish_table
from fxflow.support.files import write_file

ROW_CACHE = Path("build/benchmarks/hardware")
PAPER_OPTIONS = {"budget": "dsp=43,lut=6340", "input_lanes": 1}
HEADINGS = ["Design", "Part", "Latency", "Interval", "LUT", "FF", "DSP", "BRAM18", "CARRY4"]
HEADINGS += ["Clock", "Accuracy, float → fixed"]


@dataclass(frozen=True)
class Case:
    title: str
    quantize: dict[str, Any]
    emit: dict[str, Any]
    synth: dict[str, Any] = field(default_factory=dict)
    model: str | None = None  # of the zoo, in place of MnistConv


CASES = {
    "default": Case("MnistConv, `--max-drop 0.5`", {"max_drop": 0.5}, PAPER_OPTIONS),
    "bytes": Case("MnistConv, `--bits 8`", {"bits": 8}, PAPER_OPTIONS),
    "ecp5": Case(
        "MnistConv, `--max-drop 0.5`",
        {"max_drop": 0.5},
        {**PAPER_OPTIONS, "part": "ecp5-85f", "clock": 150},
        {"route": 150},
    ),
    "large-ecp5": Case(
        "ResNet-8, `--max-drop 1.66 --no-prune`",
        {"max_drop": 1.66, "prune": False},
        {"part": "ecp5-85f", "clock": 125, "budget": "lut=43500,dsp=0"},
        {"route": 125},
        "cifar_resnet8",
    ),
}


@cache
def train_mnistconv() -> Any:
    return fxflow.train("mnistconv", "mnist").model


def measure_case(case: Case, directory: str, estimate_only: bool, failures: list[str]) -> list[Any]:
    """Return the table's row, and append any missed budget or clock to `failures`."""
    if case.model:
        design = zoo.get_model(case.model).quantize(out=directory, **case.quantize)
    else:
        design = fxflow.quantize(train_mnistconv(), "mnist", out=directory, **case.quantize)
    estimates, test = fxflow.emit_rtl(design, **case.emit).core.figures(), design.summary["test"]
    accuracy = f"{test['float_accuracy']:.2%} → {test['fixed_accuracy']:.2%}"
    if estimate_only:
        counts = [estimates["latency"], estimates["interval"]]
        counts += [estimates["resources"][name] for name in ("lut", "ff", "dsp", "bram")]
        return [
            f"{case.title} (**estimates**)",
            case.emit.get("part", ""),
            *counts,
            "",
            "",
            accuracy,
        ]
    simulated = fxflow.cosim(design, samples=4, waveform=False)
    synthesized = fxflow.synth(design, **case.synth)
    if not simulated.passed:
        sys.exit(f"{case.title}:\n{simulated}")
    failures += [f"{case.title}: {failure}" for failure in synthesized.failures]
    routed = synthesized.routed
    return [
        case.title,
        synthesized.part,
        simulated.latency,
        simulated.interval,
        *(synthesized.mapped.resources[name] for name in ("lut", "ff", "dsp", "bram")),
        synthesized.mapped.cells.get("CARRY4", ""),
        f"{routed.mhz} MHz routed"
        if routed
        else f"{synthesized.mapped.logic_delay_ns:.1f} ns logic",
        accuracy,
    ]


def main(arguments: list[str]) -> None:
    names = [argument for argument in arguments if argument != "--estimate"]
    failures: list[str] = []
    for name in names or CASES:
        with tempfile.TemporaryDirectory() as directory:
            row = measure_case(CASES[name], directory, "--estimate" in arguments, failures)
            write_file(ROW_CACHE / f"{name}.json", json.dumps(row))
    row_paths = (ROW_CACHE / f"{name}.json" for name in CASES)
    rows = [json.loads(path.read_text()) for path in row_paths if path.is_file()]
    publish_table("hardware", HEADINGS, rows)
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main(sys.argv[1:])
