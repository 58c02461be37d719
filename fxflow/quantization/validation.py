"""Converts the user's samples to a validated calibration set and an evaluator."""

from dataclasses import dataclass, replace

import numpy as np

from fxflow.datasets import Dataset
from fxflow.ir.graph import Graph
from fxflow.ir.output_spec import OutputSpec
from fxflow.quantization import sample_checks
from fxflow.quantization.constraint import (
    AccuracyConstraint,
    Metric,
    derive_secondary_constraint,
    get_default_constraint,
)
from fxflow.quantization.evaluator import Evaluator
from fxflow.quantization.outliers import find_outliers
from fxflow.quantization.sample_split import remove_duplicates, resolve_output_spec, split_samples
from fxflow.support.progress import logger

MAX_LISTED_OUTLIERS = 5


@dataclass(frozen=True, eq=False)
class ValidationSetup:
    """`model` has its output specs resolved, and `constraint` is the user's or the default."""

    model: Graph
    constraint: AccuracyConstraint
    calibration_set: Dataset
    evaluator: Evaluator


def remove_outliers(
    data: Dataset, is_stream: bool = False, start: int = 0
) -> tuple[Dataset, list[int]]:
    """Return `data` without its gross outliers, and their indices from `start`, which are logged.

    A stream must keep every sample, so its outliers are clipped to the range of the others.
    """
    is_outlier = find_outliers(data)
    indices = (start + np.flatnonzero(is_outlier)).tolist()
    if not indices:
        return data, indices
    ordinary, values = data[~is_outlier], data.x[is_outlier].ravel()
    listed = ", ".join(map(str, indices[:MAX_LISTED_OUTLIERS]))
    listed += ", ..." if len(indices) > MAX_LISTED_OUTLIERS else ""
    logger.warning(
        f"{len(indices):,} of the {len(data):,} samples of {data.name} are outliers (index"
        f" {listed}), with values such as {values[np.abs(values).argmax()]:.6g}; the others range"
        f" from {ordinary.x.min():.4g} to {ordinary.x.max():.4g}. The outliers are"
        f" {'clipped' if is_stream else 'excluded'}, and the hardware saturates such values."
    )
    if is_stream:
        ordinary = replace(data, x=data.x.clip(ordinary.x.min(axis=0), ordinary.x.max(axis=0)))
    return ordinary, indices


def set_up_validation(
    model: Graph,
    data: Dataset,
    constraint: AccuracyConstraint,
    *,
    check_samples: bool,
    allow_large_inputs: bool = False,
) -> ValidationSetup:
    """Split `data`. With `check_samples`, reject it unless it can support the constraint."""
    distinct = remove_duplicates(data)
    if check_samples:
        sample_checks.check_distinct_samples(data, distinct)
    if not (model.has_persistent_state or sample_checks.covers_input_space(distinct)):
        data = distinct

    model = resolve_secondary_outputs(model, data)
    primary = model.select_output(model.primary_output.name)
    spec, use_labels = resolve_output_spec(primary, data, constraint)
    split = split_samples(primary, data, use_labels)
    model = model.replace_output_spec(spec)
    secondary = tuple(
        (port.name, derive_secondary_constraint(port.spec, constraint))
        for port in model.outputs
        if port is not model.primary_output
    )
    if constraint.is_empty:
        constraint = get_default_constraint(spec)
    if constraint.metric is Metric.DEFAULT and not spec.accepts_labels:
        constraint = replace(constraint, metric=Metric.ACCURACY)  # clusters are not classes
    constraint = replace(constraint, secondary=secondary)

    evaluator = Evaluator(model, split.validation, use_labels)
    if check_samples:
        if constraint.max_drop is not None:
            sample_checks.check_input_scale(evaluator, allow_large_inputs)
        classes = evaluator.target_classes if split.classes is None else split.classes
        sample_checks.check_class_coverage(spec, classes, constraint, data.name, use_labels)
        sample_checks.check_output_variation(evaluator)
    return ValidationSetup(model, constraint, split.calibration, evaluator)


def resolve_secondary_outputs(model: Graph, data: Dataset) -> Graph:
    """Leave the labels to the output that predicts them, and resolve the others' specs without."""
    if len(model.outputs) == 1:
        return model

    def resolve_spec(name: str, samples: Dataset) -> tuple[OutputSpec, bool]:
        return resolve_output_spec(model.select_output(name), samples, AccuracyConstraint())

    predictors = (port for port in model.outputs if resolve_spec(port.name, data)[1])
    primary = next(predictors, model.primary_output)
    outputs = []
    for port in model.outputs:
        if port is not primary:
            spec, _ = resolve_spec(port.name, data.remove_labels())
            port = replace(port, spec=replace(spec, accepts_labels=False))
        outputs.append(port)
    return replace(model, outputs=tuple(outputs))
