"""Fit a family's LUT coefficients to Yosys's counts, and report the error on held-out designs.

    python -m benchmarks.fit_coefficients FAMILY [--designs N] [--jobs N] [--dry-run]

The designs are seeded. Even seeds are random graphs with random foldings, which cover the kernels;
odd seeds are small classifiers as the scheduler folds them. Yosys's counts are cached by the hash
of the RTL, so an interrupted run resumes. The result is written to fxflow/targets/families.toml.
"""

import argparse
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import tomlkit
from numpy.typing import NDArray
from scipy.optimize import least_squares

import fxflow
from fxflow.design import Design, save_design
from fxflow.hardware import Schedule, find_schedule, make_random_schedule
from fxflow.hardware.cost_terms import split_into_terms
from fxflow.hardware.tight_fit import MARGINS
from fxflow.support.errors import CheckFailed
from fxflow.support.files import write_file
from fxflow.support.parallel import iterate_completed
from fxflow.synthesis.mapping import map_rtl
from fxflow.targets.families import FAMILIES, FAMILIES_FILE, Family
from fxflow.targets.parts import PARTS, Part
from tests.onnx_nets import OnnxBuilder
from tests.random_graphs import make_random_case

MAX_OPERATION_LUTS = 250  # in a random folding; Yosys then takes seconds per design
HOLDOUT_PERIOD = 3  # odd, so that the held-out designs alternate between the two kinds
RESIDUAL_SCALE = 0.1  # the typical relative error of an estimate, as on the AMD families
PRIOR_SCALE = 0.5  # the standard deviation of a coefficient's log ratio to the default one
# Random formats can saturate a layer to constants. Synthesis then removes logic that the cost model
# counts, which shows in the flip-flops: their estimate does not depend on any coefficient.
MIN_FLIP_FLOP_RATIO = 0.7


@dataclass(frozen=True)
class Measurement:
    seed: int
    terms: dict[str, float]  # estimated LUTs by term, before coefficients
    luts: int  # Yosys's count


def make_classifier(seed: int) -> Design:
    """Return a quantized MLP or CNN with random dimensions, weights and bit width."""
    rng = np.random.default_rng([seed, 3])
    if rng.random() < 0.5:
        channels, filters = int(rng.choice([1, 2, 3])), int(rng.choice([4, 6, 8]))
        side = int(rng.choice([8, 12, 16]))
        net = OnnxBuilder(channels, side, side, seed=seed)
        x = net.Relu(net.Conv("x", net.make_weights(filters, channels, 3, 3), pads=[1] * 4))
        x = net.Flatten(net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]))
        feature_count = filters * side**2 // 4
    else:
        input_count, feature_count = (int(n) for n in rng.choice([16, 24, 32, 64], 2))
        net = OnnxBuilder(input_count, seed=seed)
        x = net.Relu(net.MatMul("x", net.make_weights(feature_count, input_count).T))
    net.MatMul(x, net.make_weights(int(rng.choice([4, 5, 10])), feature_count).T)
    return fxflow.quantize(net.build_model(), net.make_samples(64), bits=int(rng.integers(3, 9)))


def make_scheduled_design(seed: int, part: Part) -> tuple[Design, Schedule]:
    if seed % 2 == 0:
        design = make_random_case(seed).coarse
        return design, make_random_schedule(design.netlist, seed, MAX_OPERATION_LUTS, part)
    design, rng = make_classifier(seed), np.random.default_rng([seed, 4])
    budget = {"lut": int(rng.integers(600, 1400)), "dsp": int(rng.choice([0, 0, 4, 12]))}
    return design, find_schedule(design.netlist, part, budget)


def measure_design(family_name: str, seed: int) -> Measurement | None:
    """Return the estimate and Yosys's count, or None if the design is infeasible or degenerate."""
    # With unit coefficients, the designs do not depend on the result of an earlier fit.
    family = replace(FAMILIES[family_name], lut_coefficients={"default": 1.0}, lut_margin=0)
    try:
        part = replace(PARTS[family.example_part], family=family)
        design, schedule = make_scheduled_design(seed, part)
    except CheckFailed:
        return None
    terms: Counter = Counter()
    for instance in schedule.instances:
        for kernel, cost in schedule.itemize_instance_cost(instance).items():
            terms.update(split_into_terms(cost, kernel))
    with tempfile.TemporaryDirectory() as directory:
        samples = np.zeros((1, *design.model.single_input.layout.shape), np.float32)
        design = save_design(design, directory, design.encode(samples))
        rtl_directory = fxflow.emit_rtl(design, schedule=schedule).folder
        counts = map_rtl(rtl_directory, "fxflow_top", family).resources
    if counts["ff"] < MIN_FLIP_FLOP_RATIO * schedule.resources.ff:
        return None
    return Measurement(seed, dict(terms), counts["lut"])


def fit_coefficients(measurements: list[Measurement]) -> dict[str, float]:
    """Minimize a robust loss of the log ratios of estimates to counts, with a Gaussian prior."""
    names = sorted({name for m in measurements for name, luts in m.terms.items() if luts})
    fractions = np.array([[m.terms.get(name, 0) / m.luts for name in names] for m in measurements])
    default = 1 / np.median(fractions.sum(axis=1))

    def compute_residuals(log_factors: NDArray) -> NDArray:
        log_ratios = np.log(fractions @ (default * np.exp(log_factors)))
        return np.concatenate([log_ratios / RESIDUAL_SCALE, log_factors / PRIOR_SCALE])

    log_factors = least_squares(compute_residuals, np.zeros(len(names)), loss="soft_l1").x
    coefficients = dict(zip(["default", *names], default * np.exp([0, *log_factors]), strict=True))
    return {name: round(float(value), 2) for name, value in coefficients.items()}


def compute_relative_errors(family: Family, measurements: list[Measurement]) -> NDArray:
    estimates = [
        sum(luts * family.get_lut_coefficient(term) for term, luts in m.terms.items())
        for m in measurements
    ]
    return np.array(estimates) / [m.luts for m in measurements] - 1


def compute_margin(family: Family, measurements: list[Measurement]) -> float:
    """Return the `lut_margin` with which a budget covers the largest underestimate."""
    min_ratio = 1 + float(compute_relative_errors(family, measurements).min())
    return round(max(1 / (min_ratio * MARGINS["lut"]) - 1, 0), 2)


def write_coefficients(family: Family) -> None:
    document = tomlkit.parse(FAMILIES_FILE.read_text("utf-8"))
    document[family.name]["lut_margin"] = family.lut_margin
    table = document[family.name]["lut_coefficients"]
    table.clear()
    table.update(family.lut_coefficients)
    write_file(FAMILIES_FILE, tomlkit.dumps(document))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", choices=FAMILIES)
    parser.add_argument("--designs", type=int, default=60, help="the number of seeds")
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--dry-run", action="store_true", help="do not write the coefficients")
    options = parser.parse_args()

    measurements, measure = [], partial(measure_design, options.family)
    for _, measurement in iterate_completed(measure, range(options.designs), jobs=options.jobs):
        if measurement:
            measurements.append(measurement)
            print(f"seed {measurement.seed}: {measurement.luts:,} LUTs", flush=True)
    training_set = [m for m in measurements if m.seed % HOLDOUT_PERIOD]
    test_set = [m for m in measurements if m.seed % HOLDOUT_PERIOD == 0]
    if not training_set:
        parser.error(f"--designs {options.designs} leaves no design to fit; increase it")

    family = replace(FAMILIES[options.family], lut_coefficients=fit_coefficients(training_set))
    family = replace(family, lut_margin=compute_margin(family, measurements))
    print(f"{tomlkit.dumps(family.lut_coefficients)}lut_margin = {family.lut_margin}")
    for title, subset in (("fitted", training_set), ("held-out", test_set)):
        if subset:
            errors = compute_relative_errors(family, subset)
            print(
                f"{len(subset)} {title} designs: mean absolute error {np.abs(errors).mean():.1%},"
                f" from {errors.min():+.1%} to {errors.max():+.1%}"
            )
    if not options.dry_run:
        write_coefficients(family)


if __name__ == "__main__":
    main()
