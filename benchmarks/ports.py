"""The port widths of each public model's default schedule. Exits with 1 if the DMA rejects one.

    python -m benchmarks.ports [--cache DIR] [NAME ...]

Models are quantized to 8 bits on 64 samples; `--cache` stores those designs and reuses them. The
table in the docs is rewritten only when no names are given.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import fxflow
from benchmarks import zoo
from benchmarks.common import publish_table
from fxflow.codegen.dma import STREAM_WIDTHS, DmaSettings
from fxflow.design.interface import build_interface
from fxflow.hardware import find_schedule
from fxflow.targets.parts import DEFAULT_PART, PARTS

BITS = 8
SAMPLE_COUNT = 64
HEADINGS = ["Model", "Input bits", "Beats", "Output bits", "Beats", "Latency", "Interval"]


def load_design(model: zoo.Model, directory: Path) -> fxflow.Design:
    if (directory / "design.json").is_file():
        return fxflow.load(directory)
    samples = model.calibration_set[:SAMPLE_COUNT]
    return fxflow.quantize(model.path, samples, bits=BITS, out=directory, **model.options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--cache", type=Path)
    arguments = parser.parse_args()
    rows, failed_names = [], []
    with tempfile.TemporaryDirectory() as temporary_directory:
        cache_directory = arguments.cache or Path(temporary_directory)
        for model in [*map(zoo.get_model, arguments.names)] or zoo.list_models():
            design = load_design(model, cache_directory / model.name)
            schedule = find_schedule(design.netlist, PARTS[DEFAULT_PART])
            dma = DmaSettings.from_interface(build_interface(schedule, "top"))
            input_bits, output_bits = (
                dma.mm2s["s_axis"].stream_width,
                dma.s2mm["m_axis"].stream_width,
            )
            ports = [
                input_bits,
                schedule.inputs[0].stream.beats,
                output_bits,
                schedule.outputs[0].stream.beats,
            ]
            rows.append([model.name, *ports, schedule.latency, schedule.timing.interval])
            print(*rows[-1], file=sys.stderr)
            if not {input_bits, output_bits} <= set(STREAM_WIDTHS):
                failed_names.append(model.name)
    if not arguments.names:
        publish_table("ports", HEADINGS, rows)
    if failed_names:
        sys.exit(f"the AXI DMA does not support the ports of {', '.join(failed_names)}")


if __name__ == "__main__":
    main()
