from dataclasses import replace

import numpy as np
import pytest

from fxflow import tools
from fxflow.fixed_point import Format
from fxflow.hardware.kernels.base import Rom
from fxflow.targets.families import FAMILIES
from tests.hardware.matvec_bench import make_dense_kernel, simulate_extreme_inputs

# Weight bits, input bits (negative if signed), SIMD width, pixels, and products per DSP.
CASES = [
    (-4, 4, 9, 2, 4),
    (-4, -4, 7, 1, 3),
    (-2, 2, 3, 3, 6),
    (3, 5, 1, 1, 2),
    (-7, 7, 4, 2, 2),
    (-1, -2, 2, 1, 0),
    (-8, 17, 5, 1, 1),
]


def make_boundary_kernel(family, weight_bits, in_bits, simd_width, pixel_count, products_per_dsp):
    """Return a kernel whose last output is in LUTs, with weights at the bounds of their format."""
    weight, x = (Format(abs(bits), 0, bits < 0) for bits in (weight_bits, in_bits))
    weights = np.random.default_rng(0).choice([weight.raw_min, weight.raw_max], (8, 2 * simd_width))
    weights[0], weights[1], weights[3], weights[7] = [[weight.raw_min], [weight.raw_max]] * 2
    kernel = make_dense_kernel(family, weights, x, simd_width, 4, pixel_count)
    if not products_per_dsp:
        return kernel
    return replace(kernel, products_per_dsp=products_per_dsp, dsp_lane_count=3 * pixel_count)


@pytest.mark.parametrize(
    "family",
    [FAMILIES["xc7"], replace(FAMILIES["xcup"], deep_pipelining=True)],
    ids=["xc7", "xcup"],
)
@pytest.mark.parametrize("case", CASES)
def test_boundary_operands_are_exact(family, case, tmp_path):
    actual, expected = simulate_extreme_inputs(make_boundary_kernel(family, *case), tmp_path / "m")
    assert actual == expected


@pytest.mark.parametrize("case", [(-2, 2, 3, 2, 4), (-7, 5, 4, 2, 2), (-4, -4, 7, 1, 2)])
def test_inferred_multipliers_are_exact(case, tmp_path):
    actual, expected = simulate_extreme_inputs(
        make_boundary_kernel(FAMILIES["ecp5"], *case), tmp_path / "m"
    )
    assert actual == expected


@pytest.fixture(scope="module")
def yosys_cell_models(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cells")
    script = f"write_file cells.v {FAMILIES['xc7'].simulation_library}"
    tools.run_program("yosys", ["-q", "-p", script], cwd=directory)
    return directory / "cells.v"


@pytest.mark.parametrize("case", CASES)
def test_instantiated_cells_are_exact_in_the_models_of_yosys(case, yosys_cell_models, tmp_path):
    options = ["-DSYNTHESIS", str(yosys_cell_models)]
    kernel = make_boundary_kernel(FAMILIES["xc7"], *case)
    actual, expected = simulate_extreme_inputs(kernel, tmp_path / "m", options)
    assert actual == expected


def test_small_weights_allow_longer_cascades(tmp_path):
    weights = np.random.default_rng(1).normal(0, 2.5, (4, 36)).round().clip(-8, 7).astype(np.int64)
    weights[0, 0] = -8
    kernel = make_dense_kernel(FAMILIES["xc7"], weights, Format(4, 0, False), 18, 2, 2)
    kernel = kernel.move_to_dsps(4)
    assert kernel.packing.chain_length == 9  # any 4-bit weights would allow 4
    actual, expected = simulate_extreme_inputs(kernel, tmp_path / "m")
    assert actual == expected


def test_a_rom_counts_only_the_bits_that_differ_between_words():
    values = np.array([[-1, 5, 2], [0, 5, 3], [0, 5, 6]])
    assert Rom(values, 4).count_varying_bits() == 4 + 0 + 2
    assert Rom(values.astype(object) << 70, 74).count_varying_bits() == 4 + 0 + 2
