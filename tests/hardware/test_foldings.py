"""The digit-serial and multi-pixel foldings of a convolution, in C++ and in RTL."""

from dataclasses import replace

import fxflow
from fxflow.hardware import Schedule, find_schedule, make_random_schedule
from fxflow.hardware.folding import Fold
from fxflow.hardware.kernels import enumerate_foldings
from fxflow.ir.netlist.operations import MatVec
from fxflow.targets.parts import PARTS
from tests.onnx_nets import OnnxBuilder


def make_design(directory=None):
    net = OnnxBuilder(2, 4, 8, seed=1)
    x = net.Relu(net.Conv("x", net.make_weights(2, 2, 3, 3), pads=[1] * 4))
    x = net.Relu(net.Conv(x, net.make_weights(4, 2, 3, 3), pads=[1] * 4))
    net.Conv(x, net.make_weights(6, 4, 3, 3), pads=[0, 0, 1, 1], strides=[2, 2])
    return fxflow.quantize(net.build_model(), net.make_samples(64), bits=5, out=directory)


def test_serial_and_multi_pixel_foldings_are_bit_exact(tmp_path):
    design = make_design(tmp_path)
    matvecs = [op for op in design.netlist.operations if isinstance(op, MatVec)]
    folds = [
        Fold(4, "line_buffer", 9, unrolled=True, digit_count=3),  # signed, with a padded digit
        Fold(2, "line_buffer", 3, pe_count=2, pixel_count=2),
        Fold(8, "line_buffer", 9, pe_count=3, pixel_count=2),
    ]
    assert all(fold in enumerate_foldings(op) for op, fold in zip(matvecs, folds, strict=True))
    folds[2] = replace(folds[2], products_per_dsp=2, dsp_lane_count=4)
    folding = find_schedule(design.netlist, PARTS["xc7z020"], interval=5000).folding
    overrides = {op.name: fold for op, fold in zip(matvecs, folds, strict=True)}
    folding = replace(folding, folds={**folding.folds, **overrides})
    schedule = Schedule(design.netlist, PARTS["xc7z020"], folding)
    fxflow.emit_hls(design, schedule=schedule)
    fxflow.emit_rtl(design, schedule=schedule)
    assert fxflow.csim(design).passed
    simulated = fxflow.cosim(design, samples=4, waveform=False)
    assert simulated.passed
    # A stalled pipeline keeps its bubbles, which only the handshake simulation models.
    assert simulated.latency == schedule.latency > schedule.timing.latency
    assert simulated.interval == schedule.timing.interval


def test_random_schedules_include_both_foldings():
    netlist = make_design().netlist
    schedules = (make_random_schedule(netlist, seed) for seed in range(4))
    folds = [fold for schedule in schedules for fold in schedule.folding.folds.values()]
    assert any(fold.digit_count > 1 for fold in folds)
    assert any(fold.pixel_count > 1 for fold in folds)
