"""The `fxflow` command. Each module here parses options, calls the Python API and prints."""

import atexit
import gc

import click

from fxflow.cli.analyze import analyze
from fxflow.cli.build import boards, build
from fxflow.cli.cosim import cosim
from fxflow.cli.crossbar import crossbar
from fxflow.cli.csim import csim
from fxflow.cli.demo import demo
from fxflow.cli.emit import emit_hls, emit_rtl
from fxflow.cli.quantize import quantize
from fxflow.cli.report import report
from fxflow.cli.run import run
from fxflow.cli.synth import synth
from fxflow.cli.tools import tools
from fxflow.cli.trace import trace
from fxflow.cli.train import train
from fxflow.cli.update_weights import update_weights
from fxflow.cli.vectors import vectors
from fxflow.cli.verify import verify

GC_THRESHOLD = 50_000  # new objects per collection; the default of 700 slows imports and searches

COMMANDS: list[click.Command] = [
    demo,
    train,
    analyze,
    quantize,
    run,
    trace,
    emit_hls,
    emit_rtl,
    update_weights,
    tools,
    csim,
    cosim,
    vectors,
    synth,
    build,
    boards,
    report,
    crossbar,
    verify,
]


@click.group(commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="fxflow")
def main() -> None:
    """Turn a trained float network into FPGA hardware, and verify that it is bit-exact.

    \b
    Examples:
      fxflow demo
      fxflow quantize model.onnx --data samples.npz -o design
      fxflow emit-rtl design && fxflow cosim design
    """


def run_main() -> None:
    """The entry point of a process that runs only one command."""
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)  # skips the collections at shutdown, which take a third of a second
    main()
