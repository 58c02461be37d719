"""Evaluates netlists against the float model, on samples that were not used to fit them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from math import inf, sqrt

import numpy as np
from numpy.typing import NDArray

from fxflow import metrics
from fxflow.datasets import Dataset
from fxflow.datasets.dataset import draw_subset_indices
from fxflow.design.summary import ValidationRecord
from fxflow.emulator.executor import execute_operations
from fxflow.fixed_point import quantize_values, to_real
from fxflow.ir.feedback import StreamState
from fxflow.ir.graph import Graph, find_output_head, get_output_spec, strip_argmax
from fxflow.ir.graph.graph import split_batches
from fxflow.ir.netlist import Netlist
from fxflow.ir.output_spec import OutputSpec, find_crossing
from fxflow.quantization import loss_bounds
from fxflow.quantization.constraint import AccuracyConstraint, Metric
from fxflow.support.errors import InputError
from fxflow.support.threads import map_in_threads

# Labels are used only if the float model's balanced accuracy is this far from chance towards 1.
# Otherwise a design would lose nothing by predicting other classes.
MIN_ACCURACY_OVER_CHANCE = 0.15
MAX_SCORE_ROWS = 1 << 17  # of a map of class decisions; they resolve a drop of 0.05 points
TIE_MARGIN = 1e-6  # of the scores' standard deviation: about ten times float32's rounding error


@dataclass(frozen=True, eq=False)
class ModelOutputs:
    """Outputs and class scores in the model's shape. The scores saturate at `score_range`.

    `secondary` has the same for each other output of the model, by name.
    """

    outputs: NDArray
    scores: NDArray
    score_range: tuple[float, float] = (-inf, inf)
    secondary: Mapping[str, "ModelOutputs"] = field(default_factory=dict)


@dataclass(frozen=True)
class Evaluation:
    """The measured metrics, and confidence bounds for unseen samples.

    `drop` is of the constraint's metric, and `class_drop` of the worst class's recall.
    `drop_exponent` converts a ratio of drops into a ratio of error powers.
    """

    comparison: metrics.Comparison
    snr: float
    drop: float | None = None
    class_drop: float | None = None
    drop_exponent: int = 2
    secondary: Mapping[str, "Evaluation"] = field(default_factory=dict)

    def compute_constraint_ratio(self, constraint: AccuracyConstraint) -> float:
        """Return the error power over the largest that `constraint` allows; at most 1 if met."""
        ratios = [0.0]
        for drop, limit, exponent in (
            (self.drop, constraint.max_drop, self.drop_exponent),
            (self.class_drop, constraint.max_class_drop, 2),
        ):
            if drop and limit is not None:
                ratios.append(min(drop / limit, 1e100) ** exponent if limit else inf)
        if constraint.min_snr is not None:
            ratios.append(10 ** ((constraint.min_snr - self.snr) / 10))
        ratios += [
            self.secondary[name].compute_constraint_ratio(other)
            for name, other in constraint.secondary
        ]
        return max(ratios)

    def to_record(self) -> ValidationRecord:
        record = ValidationRecord(
            **self.comparison,
            expected_drop=self.drop,
            expected_class_drop=self.class_drop and min(self.class_drop, 100.0),
            expected_snr=self.snr,
        )
        if self.secondary:
            record["secondary_outputs"] = {
                n: other.to_record() for n, other in self.secondary.items()
            }
        return record


class ScoreReader:
    """Converts the score tensor of `graph` into (rows, classes), whose argmax is the prediction."""

    def __init__(self, graph: Graph) -> None:
        self.spec, head = get_output_spec(graph), find_output_head(graph)
        self.node_name = head.score_node.name
        self.threshold, self.direction = find_crossing(head.apply_nodes, self.spec.threshold)
        if not self.spec.is_thresholded:
            with np.errstate(all="ignore"):
                first, last = head.apply_nodes(np.array([-1e9, 1e9]))
            self.direction = 1 if last >= first else -1

    def split_tasks(self, scores: NDArray) -> list[NDArray]:
        """Return one score matrix for each label of a multi-label model, or else a single one."""
        rows = self.spec.group_channels(scores).reshape(-1, self.spec.channel_count)
        rows = self.direction * limit_rows(rows).astype(np.float64)
        if not self.spec.is_thresholded:
            return [rows]
        margins = rows - self.direction * self.threshold
        return [np.stack([np.zeros_like(column), column], axis=1) for column in margins.T]


def limit_rows(rows: NDArray) -> NDArray:
    """Return a seeded subset of at most MAX_SCORE_ROWS rows; the same for equal lengths."""
    if len(rows) <= MAX_SCORE_ROWS:
        return rows
    return rows[draw_subset_indices(len(rows), MAX_SCORE_ROWS)]


def is_better_than_chance(spec: OutputSpec, reference: NDArray, labels: NDArray) -> bool:
    chance = 1 / max(len(np.unique(labels)), 2)
    accuracy = metrics.compute_balanced_accuracy(spec, reference, labels)
    return accuracy > chance + MIN_ACCURACY_OVER_CHANCE * (1 - chance)


class Evaluator:
    """Compares netlists with the float `model` on `data`.

    A final argmax is ignored, so that errors are measured on the logits. `labels` is None if the
    samples have none that the model can predict; drops are then losses of agreement.
    `use_labels` replaces that test, which is unreliable on few samples.

    The attributes describe the primary output; `secondary` has an evaluator for each other one.
    """

    def __init__(self, model: Graph, data: Dataset, use_labels: bool | None = None) -> None:
        primary = model.primary_output
        self.model, self.data = model, data
        self.graph = strip_argmax(model.select_output(primary.name))
        self.secondary = {
            port.name: Evaluator(model.select_output(port.name), data.remove_labels())
            for port in model.outputs
            if port is not primary
        }
        self.spec, self.score_reader = get_output_spec(self.graph), ScoreReader(self.graph)
        self.tensor_names = self.graph.single_output.tensor, self.score_reader.node_name
        traces = self.graph.trace_batches(data.x)
        parts = [[trace[name] for name in self.tensor_names] for trace in traces]
        self.reference = ModelOutputs(*self._concatenate_batches(parts))
        has_labels = self.spec.accepts_labels and self.spec.is_classifier
        self.comparator = metrics.OutputComparator(
            self.spec, self.reference.outputs, data.y if has_labels else None
        )
        labels = self.comparator.labels
        if labels is not None and use_labels is None:
            use_labels = is_better_than_chance(self.spec, self.reference.outputs, labels)
        self.labels = labels if use_labels else None

    @property
    def target_classes(self) -> NDArray:
        """The labels, or else the float model's predictions, as (rows, tasks)."""
        classes = self.comparator.float_classes if self.labels is None else self.labels
        return self.reshape_classes(classes)

    def reshape_classes(self, classes: NDArray) -> NDArray:
        return classes.reshape(-1, self.spec.channel_count if self.spec.is_thresholded else 1)

    def run_inference(self, netlist: Netlist) -> ModelOutputs:
        evaluators = self, *self.secondary.values()
        names = {name for evaluator in evaluators for name in evaluator.tensor_names}
        state = StreamState()

        def run_batch(batch: NDArray) -> dict[str, NDArray]:
            inputs = {
                name: quantize_values(stream, netlist.tensors[name].format)
                for name, stream in self.graph.to_streams(batch).items()
            }
            values = execute_operations(netlist.operations, inputs, names, state)
            return {n: to_real(values[n], netlist.tensors[n].fraction_bits) for n in names}

        batches = split_batches(self.data.x, netlist.batch_size)
        results = map_in_threads(run_batch, batches, self.model.max_threads)
        return self._collect_outputs(netlist, list(results))

    def _collect_outputs(self, netlist: Netlist, batches: list[dict[str, NDArray]]) -> ModelOutputs:
        parts = [[batch[name] for name in self.tensor_names] for batch in batches]
        scores = netlist.tensors[self.score_reader.node_name]
        low, high = to_real([scores.low, scores.high], scores.fraction_bits)
        secondary = {
            n: other._collect_outputs(netlist, batches) for n, other in self.secondary.items()
        }
        return ModelOutputs(*self._concatenate_batches(parts), (low, high), secondary)

    def compare_outputs(self, result: ModelOutputs) -> metrics.Comparison:
        return self.comparator.combine_batches([self.comparator.summarize_batch(result.outputs)])

    def evaluate_outputs(self, result: ModelOutputs, constraint: AccuracyConstraint) -> Evaluation:
        """Return the metrics of `result`, with the bounds that `constraint` needs."""
        secondary = {
            name: self.secondary[name].evaluate_outputs(result.secondary[name], other)
            for name, other in constraint.secondary
        }
        return replace(self._evaluate_primary(result, constraint), secondary=secondary)

    def _evaluate_primary(self, result: ModelOutputs, constraint: AccuracyConstraint) -> Evaluation:
        outputs, reference = result.outputs, self.reference.outputs
        snr = loss_bounds.bound_sqnr(self.spec, outputs, reference)
        make_evaluation = partial(Evaluation, self.compare_outputs(result), snr)
        if constraint.max_drop is None:
            return make_evaluation()
        if constraint.metric is Metric.ABSOLUTE_ERROR:
            return make_evaluation(loss_bounds.bound_absolute_error(self.spec, outputs, reference))
        if constraint.metric in (Metric.AUC, Metric.FUNCTION):
            score, labels = self.get_score_function(constraint)
            return make_evaluation(loss_bounds.bound_score_drop(score, outputs, reference, labels))

        accuracy_drop, balanced_drop, class_drop = self._bound_class_drops(result)
        drop = {Metric.ACCURACY: accuracy_drop, Metric.RECALL: class_drop}.get(
            constraint.metric, balanced_drop
        )
        is_quadratic = self.labels is not None and drop < 2 * accuracy_drop
        return make_evaluation(drop, class_drop, 1 if is_quadratic else 2)

    def get_score_function(
        self, constraint: AccuracyConstraint
    ) -> tuple[loss_bounds.ScoreFunction, NDArray]:
        """Return the function of (labels, outputs) that `constraint` limits, and its labels."""
        if constraint.function:
            labels = self.reference.outputs if self.data.y is None else self.data.y
            return constraint.function, labels
        if self.labels is None:
            raise InputError(
                f"--metric auc needs labels that the model predicts better than chance, and"
                f" {self.data.name} has none; provide labelled samples, or choose another metric"
            )
        return lambda y, outputs: metrics.compute_auc(self.spec, outputs, y), self.labels

    def count_losses(self, result: ModelOutputs) -> NDArray:
        """Return 1 where a correct decision is lost and -1 where gained, as (rows, tasks)."""
        classes = self.reshape_classes(metrics.predict_classes(self.spec, result.outputs))
        float_classes = self.reshape_classes(self.comparator.float_classes)
        targets = self.target_classes
        return np.subtract(float_classes == targets, classes == targets, dtype=np.int8)

    def _bound_class_drops(self, result: ModelOutputs) -> tuple[float, float, float]:
        """Return bounds on the worst task's drops of accuracy, balanced accuracy and recall."""
        # Saturation far from the boundary changes no class, and must not be amplified.
        saturated = np.clip(self.reference.scores, *result.score_range)
        bounds = []
        for unsaturated, reference, scores, targets, losses in zip(
            self.score_reader.split_tasks(self.reference.scores),
            self.score_reader.split_tasks(saturated),
            self.score_reader.split_tasks(result.scores),
            limit_rows(self.target_classes).T,
            limit_rows(self.count_losses(result)).T,
            strict=True,
        ):
            errors = loss_bounds.compute_score_errors(scores, reference)
            errors *= not np.array_equal(scores, reference)
            # The bounds assume a density of margins. Ties have none, so only their losses count.
            margins = loss_bounds.compute_margins(unsaturated, unsaturated.argmax(axis=1))
            is_tie = margins <= TIE_MARGIN * unsaturated.std()
            rows = is_tie.all() | ~is_tie
            labels = None if self.labels is None else targets[rows]
            accuracy_drop = loss_bounds.bound_accuracy_drop(reference[rows], errors[rows], labels)
            observed_losses = float(losses.sum())
            if self.spec.is_ambiguous:
                # The outputs of a regressor can nearly tie, and then no width prevents a change.
                # Among few samples one change exceeds the limit, so its standard error is deducted.
                observed_losses -= sqrt(np.abs(losses).sum())
            accuracy_drop = max(accuracy_drop, round(100 * observed_losses / len(losses), 9))

            class_count = reference.shape[1]
            counts = np.bincount(targets, minlength=class_count)
            net_losses = np.bincount(targets, losses, class_count)
            # One sample on the boundary is all of a rare class's loss, but no evidence of more.
            net_losses -= np.sqrt(np.bincount(targets, np.abs(losses), class_count))
            recall_drops = np.maximum(
                loss_bounds.bound_recall_drops(reference[rows], errors[rows], targets[rows]),
                100 * net_losses / np.maximum(counts, 1),
            )
            # Accuracy accounts for each class up to its frequency; its recall bounds the remainder.
            frequencies = counts / len(targets) + 1 / sqrt(class_count * len(targets))
            weights = np.maximum(1 / class_count - frequencies, 0)
            bounds.append(
                (accuracy_drop, accuracy_drop + weights @ recall_drops, recall_drops.max())
            )
        accuracy_drop, balanced_drop, class_drop = np.max(bounds, axis=0).tolist()
        return accuracy_drop, balanced_drop, class_drop

    def _concatenate_batches(self, parts: list[list[NDArray]]) -> tuple[NDArray, NDArray]:
        outputs, scores = (
            self.graph.single_output.layout.from_stream(np.concatenate(tensors))
            for tensors in zip(*parts, strict=True)
        )
        return outputs, scores
