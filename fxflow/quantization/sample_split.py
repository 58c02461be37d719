"""Divides the samples into a calibration set, which fits the weights, and a validation set."""

import hashlib
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from numpy.typing import NDArray

from fxflow import metrics
from fxflow.datasets import Dataset
from fxflow.datasets.dataset import CHUNK_VALUES, shuffle_indices
from fxflow.datasets.file_array import FileArray
from fxflow.ir.graph import Graph, get_output_spec, strip_argmax
from fxflow.ir.graph.graph import split_batches
from fxflow.ir.output_spec import OutputSpec
from fxflow.quantization.constraint import AccuracyConstraint
from fxflow.quantization.evaluator import is_better_than_chance

# Ten samples per weight for a fan-in of 300. The damping of GPTQ covers wider layers.
MAX_CALIBRATION_SAMPLES = 3000
MIN_SAMPLE_LIMIT = 128  # for either set, however large the network
# The tensor elements of one pass over the calibration set, counting 64 multiply-adds as one:
# about a second of work, and a bound on the activations that are held in memory.
CALIBRATION_ELEMENTS = 1 << 27
MULTIPLY_ADDS_PER_ELEMENT = 64
# A trial runs every sample once, in either set. So a large network still calibrates on this
# fraction of the samples, which widens the validation interval by 12%, within a bound on memory.
MIN_CALIBRATION_FRACTION = 0.2
MAX_CALIBRATION_ELEMENTS = 4 * CALIBRATION_ELEMENTS
VALIDATION_OUTPUT_ELEMENTS = 1 << 23  # 64 MB for each copy of the outputs
MAX_RESIDENT_BYTES = 1 << 25  # of validation samples; more are read from a file in each trial
# Unlabelled samples are stratified by the float model's predictions, up to this multiple of the
# calibration set. The remainder are validation samples, which the evaluator runs in any case.
MAX_STRATIFIED_RATIO = 9
MIN_RARE_CLASS_SAMPLES = 20  # per set, where available: loss_bounds.BOUNDARY_COUNT
SPEC_SAMPLES = 256  # measure an accuracy to within 3 points, and a standard deviation to within 5%
# Logits of one classifier have similar variances; regression outputs often do not.
MAX_SCORE_STD_RATIO = 10.0
STREAM_SEGMENTS = 4  # few enough to stay long, and enough to cover a stream that drifts


@dataclass(frozen=True, eq=False)
class SampleSplit:
    """`classes` are the stratified samples' labels or float predictions; None for regression."""

    calibration: Dataset
    validation: Dataset
    classes: NDArray | None = None


def remove_duplicates(data: Dataset) -> Dataset:
    """Keep the first copy of each sample, so that none is in both sets."""
    indices: dict[bytes, int] = {}
    for index, sample in enumerate(data.x):
        indices.setdefault(hashlib.sha1(sample.tobytes()).digest(), index)
    return data if len(indices) == len(data) else data[np.array([*indices.values()])]


def resolve_output_spec(
    graph: Graph, data: Dataset, constraint: AccuracyConstraint
) -> tuple[OutputSpec, bool]:
    """Return the output's meaning, and whether the model predicts the labels better than chance.

    The meaning follows from the last layers, the labels and the user's constraint.
    """
    spec = get_output_spec(graph)
    if spec.accepts_labels and data.y is not None:
        order = shuffle_indices(len(data))
        ranks = _rank_within_strata(_assign_strata(data.y)[order])
        probe = data[order[_select_stratified(np.arange(len(data)), ranks, SPEC_SAMPLES)]]
        reference = graph.run(probe.x)
        matched = metrics.match_labels(spec, probe.y, reference)
        if matched and metrics.select_labels(matched, data.y) is not None:
            labels = metrics.select_labels(matched, probe.y)
            if labels is not None and is_better_than_chance(matched, reference, labels):
                return matched, True
            if spec.is_classifier:  # accuracy is still reported, but supports no constraint
                spec = replace(matched, is_ambiguous=spec.is_ambiguous)
    if constraint.limits_classes:
        return spec.as_classifier(), False
    if spec.is_ambiguous and spec.kind == "classes":
        reference = graph.run(data.x[shuffle_indices(len(data))[:SPEC_SAMPLES]])
        deviations = np.sqrt(metrics.compute_signal_powers(spec, reference).mean(axis=0))
        if deviations.max() > MAX_SCORE_STD_RATIO * deviations.min():
            return spec.as_regression(), False
    return spec, False


def split_samples(graph: Graph, data: Dataset, use_labels: bool) -> SampleSplit:
    """Split `data` at random, with rare classes in both sets. Validation gets the remainder.

    The split does not depend on the constraint, so that a formats file reproduces its design.
    """
    calibration_count = _choose_calibration_count(graph, len(data))
    output_limit = VALIDATION_OUTPUT_ELEMENTS // strip_argmax(graph).single_output.layout.size
    validation_count = min(len(data) - calibration_count, max(output_limit, MIN_SAMPLE_LIMIT))
    order = shuffle_indices(len(data))  # files are often sorted by class
    if not validation_count:
        return SampleSplit(data, data)
    if graph.has_persistent_state:
        return _split_stream(data, calibration_count, validation_count)

    spec, classes = get_output_spec(graph), data.y if use_labels else None
    unstratified = order[:0]
    if classes is not None:
        strata = _assign_strata(classes)[order]
    elif spec.is_classifier:
        order = order[: calibration_count + validation_count]
        order, unstratified = np.split(order, [MAX_STRATIFIED_RATIO * calibration_count])
        outputs = [graph.run(data.x[part]) for part in split_batches(order, calibration_count)]
        classes = metrics.predict_classes(spec, np.concatenate(outputs))
        strata = _assign_strata(classes)
    else:
        calibration, validation = order[:calibration_count], order[calibration_count:]
        return SampleSplit(
            data[calibration], _select_validation(data, validation[:validation_count])
        )

    ranks = _rank_within_strata(strata)
    # The two sets use alternate samples of each class.
    candidates = np.sort(np.argsort(strata, kind="stable")[::2])
    calibration = _select_stratified(candidates, ranks // 2, calibration_count)
    remaining = np.setdiff1d(np.arange(len(order)), calibration)
    validation = _select_stratified(remaining, ranks // 2, validation_count)
    validation = np.concatenate([order[validation], unstratified])
    return SampleSplit(data[order[calibration]], _select_validation(data, validation), classes)


def _split_stream(data: Dataset, calibration_count: int, validation_count: int) -> SampleSplit:
    """Give each set consecutive samples from every segment. Each set then runs as one stream."""
    segment_count = min(STREAM_SEGMENTS, calibration_count, validation_count)
    calibration, validation = [], []
    for indices in np.array_split(np.arange(len(data)), segment_count):
        first, remaining = np.split(indices, [calibration_count // segment_count])
        calibration.append(first)
        validation.append(remaining[: validation_count // segment_count + 1])
    validation_set = _select_validation(data, np.concatenate(validation))
    return SampleSplit(data[np.concatenate(calibration)], validation_set)


def _select_validation(data: Dataset, indices: NDArray) -> Dataset:
    """Return `data[indices]`. Above MAX_RESIDENT_BYTES, its `x` is a FileArray."""
    if len(indices) * data.x[0].nbytes <= MAX_RESIDENT_BYTES:
        return data[indices]
    x = FileArray(data.x.shape[1:], data.x.dtype)
    for batch in split_batches(indices, max(CHUNK_VALUES // data.x[0].size, 1)):
        x.append_samples(data.x[batch])
    return replace(data, x=cast(NDArray, x), y=None if data.y is None else data.y[indices])


def estimate_sample_work(graph: Graph) -> int:
    """Return the tensor elements of one sample, plus the equivalent of its multiply-adds."""
    multiply_adds = sum(node.multiply_adds for node in graph.linear_nodes)
    return sum(node.size for node in graph.nodes) + multiply_adds // MULTIPLY_ADDS_PER_ELEMENT


def _choose_calibration_count(graph: Graph, sample_count: int) -> int:
    elements = estimate_sample_work(graph)
    proportional_count = min(
        int(MIN_CALIBRATION_FRACTION * sample_count), MAX_CALIBRATION_ELEMENTS // elements
    )
    limit = max(CALIBRATION_ELEMENTS // elements, proportional_count, MIN_SAMPLE_LIMIT)
    return min(sample_count - sample_count // 2, MAX_CALIBRATION_SAMPLES, limit)


def _assign_strata(classes: NDArray) -> NDArray:
    """Return each sample's class; for several decisions, its rarest non-zero one."""
    if classes.ndim == 1:
        return classes
    is_positive = classes > 0
    frequencies = np.where(is_positive, is_positive.sum(axis=0), len(classes) + 1)
    return np.where(is_positive.any(axis=1), frequencies.argmin(axis=1) + 1, 0)


def _rank_within_strata(strata: NDArray) -> NDArray:
    """Return the number of earlier samples in the same stratum."""
    order = np.argsort(strata, kind="stable")
    ranks = np.empty(len(strata), np.int64)
    ranks[order] = np.arange(len(strata)) - np.searchsorted(strata[order], strata[order])
    return ranks


def _select_stratified(candidates: NDArray, ranks: NDArray, count: int) -> NDArray:
    """Return the first `count` candidates, and later ones of classes that have too few in those."""
    is_rare = ranks[candidates[count:]] < MIN_RARE_CLASS_SAMPLES
    return np.concatenate([candidates[:count], candidates[count:][is_rare][: count // 4]])
