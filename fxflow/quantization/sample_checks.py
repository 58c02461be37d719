"""Rejects samples that cannot support a claim about accuracy on unseen data."""

from math import prod

import numpy as np
from numpy.typing import NDArray

from fxflow.datasets import Dataset
from fxflow.ir.graph import Graph
from fxflow.ir.output_spec import OutputSpec
from fxflow.quantization.constraint import AccuracyConstraint, Metric
from fxflow.quantization.evaluator import Evaluator
from fxflow.quantization.loss_bounds import compute_margins
from fxflow.support.errors import InputError

MIN_SAMPLES = 8  # four to fit and four to validate: the fewest that yield a standard error
MIN_DISTINCT_SAMPLES = 30  # if most of the samples are copies
MIN_CLASS_SAMPLES = 6  # three to fit and three to validate

# Weights are initialized so that the first layer's sums have a standard deviation near 1, and
# training keeps that within a factor of about 10. A scale that is wrong by 255 lies well outside.
MIN_FIRST_LAYER_STD = 0.03
MIN_FIRST_LAYER_STD_FOR_ONE_CLASS = 0.3  # if the model also predicts a single class throughout
MAX_FIRST_LAYER_STD = 30.0
MAX_MEDIAN_LOGIT_MARGIN = 60.0  # exp(-60) is far below the resolution of any training loss
SCALE_CHECK_SAMPLES = 64  # estimate a standard deviation to within 10%
MIN_IMAGE_SIZE = 64  # 8 × 8; smaller samples are taken as tabular features


def check_distinct_samples(data: Dataset, distinct: Dataset) -> None:
    """Require enough `distinct` samples, unless they enumerate a small discrete input space."""
    count, remedy = len(distinct), "provide more samples, or use --bits"
    if len(data) < MIN_SAMPLES:
        raise InputError(
            f"{data.name} has {len(data)} samples, and an accuracy constraint needs at least"
            f" {MIN_SAMPLES} (hundreds are better); {remedy}"
        )
    if count == 1:
        content = "copies of one sample" if distinct.x.any() else "all zero"
        raise InputError(f"the samples of {data.name} are {content}; provide real samples")
    if count < min(MIN_DISTINCT_SAMPLES, len(data) / 2) and not covers_input_space(distinct):
        raise InputError(
            f"{data.name} has only {count} distinct samples; the other {len(data) - count:,} are"
            f" duplicates, which are no evidence for unseen data; {remedy}"
        )


def covers_input_space(distinct: Dataset) -> bool:
    """Return whether the samples hold at least half of all combinations of their features."""
    columns = distinct.x.reshape(len(distinct), -1).T
    if len(columns) >= MIN_IMAGE_SIZE:
        return False
    level_counts = [len(np.unique(column)) for column in columns]
    return prod(level_counts) <= 2 * len(distinct) and max(level_counts) < len(distinct)


def check_class_coverage(
    spec: OutputSpec, classes: NDArray, constraint: AccuracyConstraint, name: str, has_labels: bool
) -> None:
    """Require that most classes occur in `classes`: the labels, or the float predictions.

    A few rare classes are acceptable, because their confidence bounds are conservative.
    """
    if not constraint.limits_classes or constraint.metric is Metric.ACCURACY:
        return
    if spec.kind == "multi_label":
        is_constant = (classes == classes[0]).all(axis=0)
        if is_constant.any():
            raise InputError(
                f"{name} cannot show that the constraint holds for every class: label"
                f" {is_constant.argmax()} has the same value in all samples; add samples with the"
                " other value, or specify --metric accuracy"
            )
        return
    counts = np.bincount(classes.ravel(), minlength=spec.class_count)
    if spec.class_count == 2:
        scarce = np.flatnonzero(counts == 0)
    else:
        scarce = np.flatnonzero(counts < MIN_CLASS_SAMPLES)
    if 2 * len(scarce) < spec.class_count:
        return
    listed = ", ".join(f"class {index}: {counts[index]}" for index in scarce[:5])
    listed += ", ..." if len(scarce) > 5 else ""
    origin, remedy = "", "add samples of those classes"
    if not has_labels:
        origin, remedy = " by the float model", f"check --scale, --mean and --std, {remedy}"
    raise InputError(
        f"{name} cannot show that the constraint holds for every class:"
        f" {counts.max() / counts.sum():.0%} of its samples are assigned to class"
        f" {counts.argmax()}{origin}, and {len(scarce)} of the"
        f" {spec.class_count} classes have too few ({listed}); {remedy}, or specify"
        " --metric accuracy"
        " to constrain only the overall accuracy on data like this"
    )


def check_output_variation(evaluator: Evaluator) -> None:
    outputs = evaluator.reference.outputs
    if (outputs == outputs[0]).all():
        raise InputError(
            f"the float model produces the same output for every sample of {evaluator.data.name};"
            " check --scale, --mean and --std, and that these are real samples"
        )


def check_input_scale(evaluator: Evaluator, allow_large: bool) -> None:
    """Reject unlabelled samples that drive a trained classifier far outside its normal range."""
    graph, spec, data = evaluator.graph, evaluator.spec, evaluator.data
    if evaluator.labels is not None or not spec.accepts_labels or not spec.is_classifier:
        return
    layers = [node for node in graph.linear_nodes if node.weights[0].size > 1]
    # A single layer without a softmax or sigmoid may be a linear regressor in any units.
    if len(layers) < (1 if _has_logits(evaluator) else 2) or layers[0].weight_format:
        return
    deviation = _measure_std(graph, layers[0].name, data.x[:SCALE_CHECK_SAMPLES])
    classes = evaluator.comparator.float_classes
    is_one_class = spec.class_count > 2 and (classes == np.median(classes)).mean() > 0.95
    min_deviation = MIN_FIRST_LAYER_STD_FOR_ONE_CLASS if is_one_class else MIN_FIRST_LAYER_STD
    is_image = data.x[0].size >= MIN_IMAGE_SIZE

    evidence = f"the first layer's sums have a standard deviation of {deviation:.2g}, not about 1"
    remedy = "correct --scale, --mean and --std, or provide labels"
    remedy += "; specify --min-snr if this is a regression model" if spec.is_ambiguous else ""
    if deviation >= min_deviation:
        margin = _measure_median_margin(evaluator) if _has_logits(evaluator) else 0
        if margin > MAX_MEDIAN_LOGIT_MARGIN:
            evidence = f"the median logit margin is {margin:.3g}, which saturates the output"
        elif not (is_image and deviation > MAX_FIRST_LAYER_STD):
            return
        if allow_large:
            return
        remedy += "; if the model does accept these values, specify --scale 1"
    raise InputError(
        f"{data.name} does not look scaled as the model's input: it ranges from"
        f" {data.x[:].min():.4g} to {data.x[:].max():.4g}, and {evidence}; {remedy}"
    )


def _measure_std(graph: Graph, name: str, x: NDArray) -> float:
    """Return the root-mean-square standard deviation of the elements of the tensor `name`."""
    values = np.concatenate([graph.trace(sample[None])[name] for sample in x])
    return float(np.sqrt(values.var(axis=0).mean()))


def _has_logits(evaluator: Evaluator) -> bool:
    """Return whether the scores feed a softmax or a sigmoid, which fixes their units."""
    return bool(evaluator.spec.host_postprocess or evaluator.spec.is_bounded)


def _measure_median_margin(evaluator: Evaluator) -> float:
    scores = np.concatenate(evaluator.score_reader.split_tasks(evaluator.reference.scores))
    return float(np.median(compute_margins(scores, scores.argmax(axis=1))))
