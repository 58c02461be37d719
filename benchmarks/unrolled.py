"""The fully unrolled jet tagger from fxflow and from alkaid, through the same Yosys script."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import fxflow
from benchmarks import zoo
from benchmarks.common import publish_table, run_baseline
from fxflow import tools
from fxflow.design import Design
from fxflow.emulator.executor import run_netlist
from fxflow.ir.netlist.operations import Cast, MatVec
from fxflow.targets.parts import DEFAULT_PART, find_part
from fxflow.tools.yosys import get_mapping_command

MAX_DROP = 1.0


def synthesize_cells(directory: Path, files: list[Path], top: str) -> dict[str, int]:
    sources = " ".join(str(file.relative_to(directory)) for file in sorted(files))
    mapping = get_mapping_command(find_part(DEFAULT_PART).family, top)
    script = f"read_verilog -defer -sv {sources}; {mapping}; tee -o cells.json stat -json"
    tools.run_program("yosys", ["-q", "-p", script], cwd=directory)
    return json.loads((directory / "cells.json").read_text())["design"]["num_cells_by_type"]


def measure_fxflow(design: Design) -> tuple[dict[str, int], int]:
    emitted = fxflow.emit_rtl(design, interval=1, budget="dsp=0")
    files = list(emitted.folder.glob("*.sv"))
    return synthesize_cells(emitted.folder, files, emitted.core.top), emitted.core.schedule.latency


def measure_alkaid(design: Design, x: np.ndarray, directory: Path) -> tuple[dict[str, int], int]:
    """alkaid's design for the same weights and casts, checked to produce the same outputs."""
    steps: list[dict[str, Any]] = []
    for operation in design.netlist.operations:
        format = operation.output.format
        match operation:
            case MatVec(weights=weights, bias=bias, shifts=shifts):
                weights = weights.reshape(len(bias), -1) << shifts[:, None]
                steps.append({"weights": weights.tolist(), "bias": (bias << shifts).tolist()})
            case Cast(right_shift=shift):
                steps.append({"shift": shift, "width": format.width, "signed": format.signed})
    raw_values, format = design.encode(x), design.netlist.single_input.format
    network = {
        "input": [format.width, format.signed],
        "steps": steps,
        "samples": raw_values.tolist(),
    }
    directory.mkdir()
    (directory / "network.json").write_text(json.dumps(network))
    result = run_baseline("alkaid_mlp.py", directory)
    assert result["outputs"] == run_netlist(design.netlist, raw_values).tolist(), (
        "alkaid's outputs differ"
    )
    return synthesize_cells(directory, list((directory / "src").rglob("*.v")), "peer"), result[
        "latency"
    ]


def get_test_metric(design: Design, key: str) -> float:
    return design.summary["test"][key]


def main() -> None:
    model = zoo.get_model("jet_mlp_openml")
    data = {"model": model.path, "data": model.calibration_set, "test": model.test_set}
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory, x = Path(temporary_directory), model.test_set.x[:2000]
        searched = fxflow.quantize(**data, max_drop=MAX_DROP, out=directory / "design")
        bits, uniform = next(
            (bits, design)
            for bits in range(2, 17)
            if get_test_metric(design := fxflow.quantize(**data, bits=bits, methods=[]), "drop")
            <= MAX_DROP
        )
        results = [
            (
                "alkaid",
                "fxflow's search",
                searched,
                *measure_alkaid(searched, x, directory / "same"),
            ),
            (
                "alkaid",
                f"uniform, {bits} bits",
                uniform,
                *measure_alkaid(uniform, x, directory / "uniform"),
            ),
        ]
        results.insert(0, ("fxflow", "fxflow's search", searched, *measure_fxflow(searched)))

    def sum_cells(cell_counts: dict[str, int], *kinds: str) -> int:
        return sum(number for kind, number in cell_counts.items() if kind.startswith(kinds))

    rows = []
    for tool, formats, design, cell_counts, latency in results:
        assert not sum_cells(cell_counts, "DSP", "RAM"), (
            "the designs must be compared on LUTs alone"
        )
        luts = sum_cells(cell_counts, "LUT", "INV", "SRL")
        lut_ratio = sum_cells(results[0][3], "LUT", "INV", "SRL") / luts
        metrics = [
            luts,
            f"{lut_ratio:.2f}",
            sum_cells(cell_counts, "FD"),
            sum_cells(cell_counts, "CARRY"),
            latency,
        ]
        rows.append([tool, formats, f"{get_test_metric(design, 'fixed_accuracy'):.2%}", *metrics])
    headings = ["Tool", "Formats", "Accuracy", "LUT", "fxflow ÷ this", "FF", "CARRY4", "Latency"]
    publish_table("unrolled", headings, rows)


if __name__ == "__main__":
    main()
