"""Transforms and calibrates the float network before its weights are fitted."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from fxflow.datasets import Dataset
from fxflow.ir.graph import Graph, strip_argmax
from fxflow.ir.plan import StatefulFormats
from fxflow.metrics import compute_sqnr, predict_classes
from fxflow.quantization.calibration import calibrate_graph
from fxflow.quantization.channels import (
    EqualizationGroup,
    equalize_channels,
    find_equalization_groups,
)
from fxflow.quantization.dynamic_range import add_extra_bits
from fxflow.quantization.evaluator import Evaluator
from fxflow.quantization.layerwise import LayerwiseQuantizer
from fxflow.quantization.methods import PRUNING_METHODS, Method, Methods
from fxflow.quantization.normalize import normalize_ranges
from fxflow.quantization.overrides import FormatOverrides
from fxflow.quantization.points import QuantizationPoint
from fxflow.quantization.pruning import prune_dead_channels, prune_inactive_channels
from fxflow.quantization.sample_split import MAX_CALIBRATION_SAMPLES, MIN_SAMPLE_LIMIT
from fxflow.quantization.state_ranges import find_state_bits, measure_state_sketches
from fxflow.support.errors import InputError

EQUALIZATION_SAMPLES = 512  # a range enters its scale to the power 0.35, so more change little
PRUNING_CHECK_SAMPLES = 1000  # include, with 95% probability, a channel that is active in 0.3%
# The removal of inactive channels must keep this SQNR: 1% of the default constraint's noise
# power, or 3% of the user's. Otherwise the calibration samples do not support pruning.
MIN_PRUNED_SQNR, PRUNED_SQNR_MARGIN = 50.0, 15.0
MAX_PRUNED_CHANGES = 0.002  # of a classifier's predictions: two near ties in the checked samples


def prepare_quantizer(
    model: Graph,
    calibration_set: Dataset,
    evaluator: Evaluator,
    overrides: FormatOverrides,
    methods: Methods,
    *,
    stateful_formats: Mapping[str, StatefulFormats] | None = None,
    min_snr: float | None = None,
    is_validated: bool = True,
) -> LayerwiseQuantizer:
    """Remove inactive channels from `model`, and equalize, normalize and calibrate it.

    Unless the result `is_validated` against a constraint, validation samples widen the ranges too.
    """
    # Overrides that list their methods apply to the transformed network.
    protected = frozenset(overrides.formats if overrides.methods is None else ())
    graph = model
    if Method.PRUNE in methods:
        graph = prune_inactive_channels(model, calibration_set.x, protected)
        methods -= {Method.DEAD}
        min_sqnr = max(MIN_PRUNED_SQNR, (min_snr or 0) + PRUNED_SQNR_MARGIN)
        needs_check = graph is not model and overrides.methods is None
        if needs_check and not _preserves_outputs(graph, evaluator, min_sqnr):
            graph, methods = model, methods - PRUNING_METHODS
    elif Method.DEAD in methods:
        graph = prune_dead_channels(model, calibration_set.x, protected)

    if Method.EQUALIZE in methods:
        groups = _find_unprotected_groups(graph, protected)
        graph = equalize_channels(graph, groups, calibration_set.x[:EQUALIZATION_SAMPLES])

    validation_x = evaluator.data.x[: max(len(calibration_set), MIN_SAMPLE_LIMIT)]
    samples = np.concatenate([calibration_set.x, validation_x])
    graph, points = normalize_ranges(graph, samples, overrides, methods)
    points = add_extra_bits(points, graph, samples)
    groups = find_equalization_groups(graph)
    scales = _resolve_scales(groups, overrides.scales)
    names = [point.name for point in (*points.free, *points.fixed) if not point.weights]
    widens_ranges = not is_validated and len(calibration_set) != MAX_CALIBRATION_SAMPLES
    # Rare saturation can dominate a regressor's squared error, and validation samples miss it.
    spec = evaluator.spec
    limits_sqnr = min_snr is not None or not spec.is_classifier or spec.is_ambiguous
    calibration = calibrate_graph(
        graph,
        calibration_set.x,
        names,
        methods,
        validation_x if widens_ranges else None,
        discount_tail=not (is_validated and limits_sqnr),
    )
    if Method.CLIP in methods:
        sketches = measure_state_sketches(graph, calibration_set.x, calibration.sketches)
        calibration = replace(calibration, sketches=sketches)
        points = replace(points, state_bits=find_state_bits(graph, sketches))
    return LayerwiseQuantizer(
        calibration, points, methods, groups, scales, protected, stateful_formats or {}
    )


def _find_unprotected_groups(
    graph: Graph, protected: Collection[QuantizationPoint]
) -> list[EqualizationGroup]:
    return [g for g in find_equalization_groups(graph) if g.points.isdisjoint(protected)]


def _preserves_outputs(graph: Graph, evaluator: Evaluator, min_sqnr: float) -> bool:
    """Return whether the float `graph` matches the model on some validation samples."""
    outputs = strip_argmax(graph).run_outputs(evaluator.data.x[:PRUNING_CHECK_SAMPLES])
    evaluators = {evaluator.model.primary_output.name: evaluator, **evaluator.secondary}
    for name, other in evaluators.items():
        spec, actual = other.spec, outputs[name]
        expected = other.reference.outputs[: len(actual)]
        # A cluster of large scores raises the SQNR, and hides errors in the other samples.
        changed = np.mean(predict_classes(spec, actual) != predict_classes(spec, expected))
        if compute_sqnr(spec, actual, expected) < min_sqnr or (
            spec.is_classifier and changed > MAX_PRUNED_CHANGES
        ):
            return False
    return True


def _resolve_scales(
    groups: list[EqualizationGroup], scales_by_name: Mapping[str, float]
) -> dict[EqualizationGroup, float]:
    groups_by_name = {group.name: group for group in groups}
    if unknown := scales_by_name.keys() - groups_by_name.keys():
        raise InputError(f"layer {min(unknown)} does not support a gain; remove it from [gains]")
    return {groups_by_name[name]: scale for name, scale in scales_by_name.items()}
