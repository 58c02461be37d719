"""`quantize`: from a model and samples to a stored design."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fxflow.datasets import DataLike, Dataset, load_data
from fxflow.design import Design, save_design
from fxflow.design.formats_state import FORMATS_FILE
from fxflow.design.store import serialize_arrays
from fxflow.design.summary import Summary
from fxflow.importer import Head, ModelLike, open_model
from fxflow.importer.onnx_file import StatePorts, list_state_pairs
from fxflow.ir.graph import Graph, get_output_spec
from fxflow.ir.lowering import lower_plan
from fxflow.quantization.arguments import format_arguments
from fxflow.quantization.constraint import AccuracyConstraint, MetricFunction
from fxflow.quantization.evaluator import MAX_SCORE_ROWS, Evaluator
from fxflow.quantization.finetuning import FinetuningOptions, finetune_trial
from fxflow.quantization.formats_file import render_formats_file
from fxflow.quantization.held_out_samples import load_test_samples
from fxflow.quantization.methods import PRUNING_METHODS, Method, Methods, read_methods
from fxflow.quantization.overrides import FormatOverrides, FormatsLike, read_format_overrides
from fxflow.quantization.points import MAX_BITS
from fxflow.quantization.prepare import prepare_quantizer
from fxflow.quantization.resource_search import HardwareTarget, format_budget
from fxflow.quantization.results import diagnose_fixed_widths, summarize_trial
from fxflow.quantization.search import WidthSearch
from fxflow.quantization.selection import check_fitted_accuracy, select_trial
from fxflow.quantization.state_formats import choose_stateful_formats
from fxflow.quantization.sweep import run_sweep
from fxflow.quantization.unread_channels import trim_trial
from fxflow.quantization.validation import remove_outliers, set_up_validation
from fxflow.support.errors import CheckFailed, InputError
from fxflow.support.files import PathLike, is_edited
from fxflow.support.progress import show_status
from fxflow.support.scope import check_not_input, command_scope
from fxflow.targets.parts import PartLike, find_part

DESIGN_FILES = ("design.json", "arrays.npz", "golden.npz", "samples.npz")
MAX_SAMPLES = MAX_SCORE_ROWS  # the confidence bounds read no more
MAX_SAMPLE_BYTES = 1 << 28  # holds MNIST as float32; deduplication copies it once
# Golden vectors and stored samples are limited so that a design directory stays within tens of MB.
GOLDEN_SAMPLES, GOLDEN_ELEMENTS = 32, 1 << 22
STORED_SAMPLES, STORED_BYTES = 2000, 1 << 25


@command_scope()
def quantize(
    model: ModelLike | Graph,
    data: DataLike,
    *,
    bits: int | None = None,
    max_drop: float | None = None,
    min_snr: float | None = None,
    metric: str | MetricFunction | None = None,
    formats: FormatsLike | None = None,
    test: DataLike | None = None,
    methods: Collection[str] | None = None,
    prune: bool = True,
    finetune: bool = False,
    part: PartLike | None = None,
    budget: str | Mapping[str, int] | None = None,
    interval: int | None = None,
    sweep: bool = False,
    scheduler: str | None = None,
    scale: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    std: ArrayLike | None = None,
    head: Head = "logits",
    output: str | Sequence[str] | None = None,
    state: StatePorts = None,
    streaming: bool = False,
    share_output_port: bool = False,
    out: PathLike | None = None,
    force: bool = False,
) -> Design:
    """Choose formats for `model` from the samples `data`, and store the design in `out`.

    Set `bits` for one width throughout. Otherwise the result has the lowest-cost formats that,
    on unseen samples, lose at most `max_drop` points of `metric` and keep an SQNR of `min_snr` dB
    on each output. The default is 0.5 points for a classifier and 30 dB for regression.
    `metric` is "accuracy", "balanced-accuracy", "recall", "auc", "absolute-error", or a function
    of (labels, outputs) that returns a score from 0 to 1. `sweep` also searches tighter and looser
    constraints, on the local cores or on the Dask cluster at `scheduler`.
    With a resource `budget`, the result is the most accurate design that fits it, on `part` and at
    `interval`. Without one, `part` and `interval` reduce the accuracy only if the design would not
    fit otherwise. The three are as for `emit_rtl`, and become its defaults for this design.
    `formats` is a TOML file, or a mapping like one, of format overrides.
    `methods` limits the quantizer to some of its methods; with none, it rounds to nearest.
    `prune=False` keeps every channel that can affect the output.
    `finetune` also trains the quantized network to imitate the float one, which takes minutes and
    lowers the cost further; with `bits` or a `budget` it raises the accuracy.
    `test` samples check the result, and never influence it. `scale` to `streaming` are as for
    `open_model`. With `share_output_port`, the core sends all outputs through one port.

    The results are in the design's `summary`. Raises CheckFailed if the constraint cannot be met
    or nothing fits; also if `test` contradicts the constraint, but then the design is still stored.
    """
    constraint = AccuracyConstraint.from_options(max_drop, min_snr, metric)
    _check_options(bits, constraint, sweep, scheduler, finetune)
    target = HardwareTarget.from_options(part, budget, interval)
    is_explicit = not constraint.is_empty
    keeps_edit = out is not None and _is_edited_formats_file(Path(out), formats, force)
    if isinstance(model, Graph):
        graph = model
        samples = load_data(
            data,
            graph.input_shapes,
            max_samples=MAX_SAMPLES,
            max_bytes=MAX_SAMPLE_BYTES,
            consecutive=graph.has_persistent_state,
        )
        samples = samples.match_output(*(port.spec for port in graph.outputs))
    else:
        graph, samples = open_model(
            model,
            data,
            scale=scale,
            mean=mean,
            std=std,
            head=head,
            output=output,
            state=state,
            streaming=streaming,
            max_samples=MAX_SAMPLES,
            max_bytes=MAX_SAMPLE_BYTES,
        )
    overrides = read_format_overrides(formats, graph)
    samples, outlier_indices = remove_outliers(samples, graph.has_persistent_state)
    stateful_formats = choose_stateful_formats(
        graph, samples.x, bits, overrides.weight_formats, overrides.state_formats
    )
    input_range = [float(samples.x.min()), float(samples.x.max())]
    arguments = format_arguments(
        model,
        data=data,
        test=test,
        bits=bits,
        max_drop=max_drop,
        min_snr=min_snr,
        metric=metric,
        no_prune=not prune,
        finetune=finetune,
        part=part if isinstance(part, str | os.PathLike | None) else find_part(part).name,
        budget=format_budget(target.budget) if target and target.budget else None,
        interval=interval,
        scale=scale,
        mean=mean,
        std=std,
        head=None if head == "logits" else head,
        output=output,
        state=list_state_pairs(state),
        streaming=streaming,
        share_output_port=share_output_port,
    )
    test = "mnist" if test is None and isinstance(data, str) and data == "mnist" else test
    test_set = None if test is None else load_test_samples(test, graph, samples.schema, input_range)
    if out is not None:
        for name in DESIGN_FILES:  # before the search, which may take minutes
            check_not_input(Path(out, name))

    selected_methods = _select_methods(methods, overrides, bits, prune)
    # Format overrides take precedence over the default constraint.
    has_overrides = bool(overrides.formats or overrides.channel_counts)
    is_binding = not bits and (is_explicit or not has_overrides)
    with show_status("Calibrating"):
        setup = set_up_validation(
            graph,
            samples,
            constraint,
            check_samples=is_binding,
            allow_large_inputs=scale is not None and bool(np.all(np.equal(scale, 1))),
        )
        if not finetune:
            samples = samples[np.arange(0)]  # frees `x`, which a slice would still reference
        graph, constraint, evaluator = setup.model, setup.constraint, setup.evaluator
        quantizer = prepare_quantizer(
            graph,
            setup.calibration_set,
            evaluator,
            overrides,
            selected_methods,
            stateful_formats=stateful_formats,
            min_snr=min_snr,
            is_validated=not bits,
        )

    output_lanes = 1 if graph.has_float_head else None  # a float softmax outputs one float per beat
    search = WidthSearch(quantizer, evaluator, constraint, overrides)
    trial, target, is_resource_bound = select_trial(
        search,
        overrides,
        target and replace(target, output_lanes=output_lanes),
        bits=bits,
        is_binding=is_binding,
    )
    hardware = finetuning = None
    if finetune:
        is_met = not bits and trial.evaluation.compute_constraint_ratio(constraint) <= 1
        options = FinetuningOptions(
            "fit" if is_resource_bound else "cost" if is_met else "accuracy",
            prune=Method.PRUNE in selected_methods,
            overrides=overrides,
            target=target,
        )
        trial, finetuning = finetune_trial(search, trial, samples, options)
    if Method.DEAD in quantizer.methods:
        trial = trim_trial(trial)
    if target:
        with show_status("Scheduling"):
            hardware = target.estimate_hardware(trial.netlist)
        if is_resource_bound:
            check_fitted_accuracy(search, trial, target, is_explicit=is_explicit)
    # A design that resources determined is held only to a constraint that the user gave.
    is_constrained = not bits and (is_explicit or not is_resource_bound)

    test_evaluator = None if test_set is None else Evaluator(graph, test_set)
    summary = Summary(
        model=Path(model).name if isinstance(model, str | Path) else "model",
        data=samples.name,
        schema=samples.schema.as_dict(),
        input_range=input_range,
        budget=(constraint if is_constrained else AccuracyConstraint()).to_record(bits),
        classifier=constraint.limits_classes or evaluator.labels is not None,
        fit_samples=len(setup.calibration_set),
        samples="judge" if test_set is None else "test",
        outlier_samples=outlier_indices,
        dominant_error_source=diagnose_fixed_widths(search, trial, bits) if bits else None,
        target=target.to_record() if target else None,
        hardware=hardware,
        finetuning=finetuning,
        front=[],
    )
    model_options: dict[str, Any] = {"scale": scale, "mean": mean, "std": std, "output": output}
    model_options |= {"head": head != "logits" and head, "state": list_state_pairs(state)}
    model_options |= {"streaming": streaming}
    if given := {
        name: np.asarray(value).tolist()
        for name, value in model_options.items()
        if value is not None and value is not False and np.size(value)
    }:
        summary["model_options"] = given
    if arguments:
        summary["arguments"] = arguments
    summary.update(summarize_trial(search, trial, test_evaluator, is_constrained=is_constrained))
    if sweep:
        summary["front"] = run_sweep(
            search,
            test_evaluator,
            target or HardwareTarget(output_lanes=output_lanes),
            scheduler,
            includes_design=not is_resource_bound,
        )

    design = Design(graph, trial.result.plan, trial.netlist, summary)
    if share_output_port and len(graph.outputs) > 1:
        plan = replace(design.plan, shares_output_port=True)
        design = replace(design, plan=plan, netlist=lower_plan(plan))
    if out is not None:
        text = render_formats_file(
            design.plan,
            design.netlist,
            summary["methods"],
            trial.result.scales,
            trial.channel_counts,
            is_finetuned=finetuning is not None,
        )
        stored_set = evaluator.data if test_set is None else test_set
        if not get_output_spec(graph).accepts_labels:
            stored_set = replace(stored_set, y=None)
        design = store_design(design, out, stored_set, None if keeps_edit else text, force)
    if test_set is not None and summary["violations"]:
        raise CheckFailed(
            f"{test_set.name} contradicts the constraint of {constraint}: it shows"
            f" {' and '.join(summary['violations'])}. The samples of {samples.name} do not"
            " represent it; add samples like it to --data"
            + ("" if out is None else f". The design is in {out}, and fails `fxflow verify`")
        )
    return design


def _check_options(
    bits: int | None,
    constraint: AccuracyConstraint,
    sweep: bool,
    scheduler: str | None,
    finetune: bool,
) -> None:
    if bits is not None and not constraint.is_empty:
        raise InputError("--bits leaves nothing to search; specify it or a constraint, not both")
    if bits is not None and bits not in range(2, MAX_BITS + 1):
        raise InputError(f"--bits is {bits}; specify an integer from 2 to {MAX_BITS}")
    if bits and sweep:
        raise InputError(
            "--sweep varies a constraint, and --bits sets none; specify only one of them"
        )
    if finetune and sweep:
        raise InputError(
            "--sweep lists designs without fine-tuning; choose a constraint with it, then pass that"
            " to --finetune"
        )
    if scheduler and not sweep:
        raise InputError("only a sweep runs on a cluster; add --sweep, or omit --scheduler")


def _select_methods(
    names: Collection[str] | None, overrides: FormatOverrides, bits: int | None, prune: bool
) -> Methods:
    methods = overrides.methods if names is None else read_methods(names)
    if methods is None:
        methods = frozenset(Method) - (PRUNING_METHODS if bits else frozenset())
    elif overrides.methods not in (None, methods):
        raise InputError("the formats were made with other methods; remove one of the two lists")
    if prune:
        return methods
    if overrides.channel_counts or Method.PRUNE in (overrides.methods or ()):
        raise InputError(
            "the formats were made for a pruned network; omit --no-prune, or omit --formats"
        )
    return methods - {Method.PRUNE}


def _is_edited_formats_file(directory: Path, formats: FormatsLike | None, force: bool) -> bool:
    """Return whether `formats` is the edited file in `directory`. Reject losing other edits."""
    path = directory / FORMATS_FILE
    if not is_edited(directory, FORMATS_FILE):
        return False
    if isinstance(formats, str | Path) and Path(formats).resolve() == path.resolve():
        return True
    if not force:
        raise InputError(
            f"{path} holds your edits; pass it to --formats to use them, choose another directory,"
            " or pass --force to replace it"
        )
    return False


def store_design(
    design: Design, directory: PathLike, data: Dataset, formats_text: str | None, force: bool
) -> Design:
    """Save `design` with a subset of `data`. Without `formats_text`, keep the formats file."""
    max_samples = max(1, min(STORED_SAMPLES, STORED_BYTES // data.x[0].nbytes))
    stride = 1 if design.model.has_persistent_state else -(-len(data) // max_samples)
    data = data[::stride][:max_samples]
    element_count = sum(tensor.size for tensor in design.netlist.tensors.values())
    golden = data.x[: max(2, min(GOLDEN_SAMPLES, GOLDEN_ELEMENTS // element_count))]
    arrays = {"x": data.x} if len(design.model.inputs) == 1 else design.model.split_inputs(data.x)
    if data.y is not None:
        arrays["labels" if "y" in arrays else "y"] = data.y
    extra_files: dict[str, str | bytes | None] = {"samples.npz": serialize_arrays(arrays)}
    if formats_text or Path(directory, FORMATS_FILE).is_file():
        extra_files[FORMATS_FILE] = formats_text
    return save_design(design, directory, design.encode_ports(golden), extra_files, force=force)
