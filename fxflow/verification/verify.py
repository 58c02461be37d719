"""The `verify` command: checks the emulator, the C++ and the RTL against the golden vectors."""

import shlex
import time
from collections.abc import Callable, Iterable, Mapping
from contextvars import copy_context
from dataclasses import asdict, dataclass, replace
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, Literal
from xml.etree import ElementTree

from fxflow.design import Design, DesignLike, load
from fxflow.design.sources import list_sources
from fxflow.design.store import (
    get_design_directory,
    read_emitted_metadata,
    read_golden,
    register_design_files,
    remove_result,
    save_result,
)
from fxflow.emulator.executor import trace_netlist
from fxflow.support.display import NotebookReprMixin
from fxflow.support.errors import CheckFailed, InputError
from fxflow.support.files import PathLike, check_generated, remove_file, write_file
from fxflow.support.progress import show_progress
from fxflow.support.scope import command_scope, register_input
from fxflow.verification.comparison import Mismatch, find_first_mismatch
from fxflow.verification.hls.cpp_rules import check_cpp
from fxflow.verification.hls.csim import csim
from fxflow.verification.reference import count_samples
from fxflow.verification.rtl.cosim import cosim

SANITIZED_SAMPLES = 2  # sanitized builds are slow; a second sample exposes stale state
NAME_WIDTH = len("rtl directed") + 1

# Check names are a published interface: CI jobs select JUnit test cases and `checks` by them.
_RTL_CHECK_NAMES = {
    "bit_exact": "rtl parity",
    "performance": "rtl timing",
    "boundary_values": "rtl extremes",
    "backpressure": "rtl pressure",
    "reset": "rtl reset",
    "malformed_frames": "rtl frames",
    "directed": "rtl directed",
    "weight_swap": "rtl weights",
    "clear_state": "rtl state",
}


@dataclass(frozen=True)
class CheckResult:
    """A failed check may have a `mismatch`, a `waveform` and a `command` that reproduces it."""

    name: str
    status: Literal["passed", "failed", "warning", "skipped"]
    detail: str
    mismatch: Mismatch | None = None
    waveform: str | None = None
    command: str | None = None
    seconds: float = 0.0

    def __str__(self) -> str:
        lines = [f"{self.status[:4].upper()}  {self.name:<{NAME_WIDTH}} {self.detail}"]
        lines += [f"Waveform: {self.waveform}"] * bool(self.waveform)
        lines += [f"Repeat:   {self.command}"] * bool(self.command)
        return "\n".join(lines).replace("\n", "\n" + " " * (NAME_WIDTH + 7))


@dataclass(frozen=True)
class VerifyResult(NotebookReprMixin):
    checks: tuple[CheckResult, ...]
    junit: Path

    @property
    def passed(self) -> bool:
        return all(check.status != "failed" for check in self.checks)

    @property
    def mismatch(self) -> Mismatch | None:
        return next((check.mismatch for check in self.checks if check.mismatch), None)

    def as_dict(self) -> dict[str, Any]:
        return {
            "passed": self.passed,
            "mismatch": self.mismatch and asdict(self.mismatch),
            "checks": [asdict(check) for check in self.checks],
            "junit": str(self.junit),
        }

    def __str__(self) -> str:
        statuses = [check.status for check in self.checks]
        order = ("failed", "passed", "warning", "skipped")
        counts = (f"{statuses.count(s)} {s}" for s in order if s in statuses)
        summary = f"{'VERIFIED' if self.passed else 'FAILED'}: {', '.join(counts)}."
        return "\n".join([*map(str, self.checks), "", summary])


@command_scope()
def verify(
    design: DesignLike,
    *,
    junit: PathLike | None = None,
    strict: bool = False,
    seed: int = 0,
    waveform: bool = True,
) -> VerifyResult:
    """Test the emulator, and the existing C++ and RTL files, against the golden vectors.

    It also runs directed vectors, resets, malformed frames, the C++ linter and the sanitizers.
    A back end that was never emitted is reported as skipped, or with `strict` is an error.
    Back ends that follow different schedules are reported as a warning, or with `strict` as a
    failure. The JUnit report goes to `junit`, by default `results/verify.xml` in the design.
    """
    directory = get_design_directory(design) if isinstance(design, Design) else Path(design)
    report = Path(junit or directory / "results" / "verify.xml")
    register_design_files(directory)
    register_input(
        directory / "schedule.json",
        *list_sources(directory / "hls"),
        *list_sources(directory / "rtl"),
    )
    if junit is None:
        check_generated(report, b"fxflow.verify")
    remove_file(report)  # first, so that an old pass does not outlive an error
    design = load(design)
    remove_result(design, "verify")

    supported = ["hls"] if design.plan.graph.has_float_head else ["hls", "rtl"]  # RTL has no floats
    targets = [target for target in supported if strict or (directory / target).exists()]
    if not targets:
        raise InputError(
            f"{directory} has no hardware to verify; run `fxflow emit-rtl` or `fxflow emit-hls`"
        )
    metadata = {target: read_emitted_metadata(design, target) for target in targets}

    stages = [
        ("hls", "csim", partial(_check_cpp, design, "csim", None, seed)),
        ("hls", "sanitizers", partial(_check_cpp, design, "sanitizers", SANITIZED_SAMPLES, seed)),
        ("rtl", "rtl", partial(_check_rtl, design, seed, waveform)),
    ]
    stages = [stage for stage in stages if stage[0] in targets]
    # The stages mostly wait for compilers and simulators, so threads run them side by side.
    # Unlike an executor, this pool does not wait for its tasks after a keyboard interrupt.
    with show_progress("Verifying", len(stages)) as advance, ThreadPool(len(stages)) as pool:
        futures = {
            name: pool.apply_async(copy_context().run, (_run_timed, name, run))
            for _, name, run in stages
        }
        checks = _run_timed("emulator", partial(_check_emulator, design))
        checks += _check_test_accuracy(design)
        if len(metadata) > 1:
            checks += compare_schedules(directory, metadata, strict)
        if "hls" in targets:
            checks += _run_timed("cpp rules", partial(_check_cpp_rules, design))
        else:
            checks.append(_make_skipped_check("csim", directory / "hls"))
        for name, future in futures.items():
            stage_checks = future.get()
            if name != "sanitizers" or checks[-1].status == "passed":  # else it repeats csim's
                checks += stage_checks
            advance()
    if "rtl" not in targets:
        checks.append(_make_skipped_check("rtl", directory / "rtl"))
    result = VerifyResult(tuple(checks), report)
    write_file(report, render_junit_xml(directory.resolve().name, checks))
    save_result(design, "verify", result.as_dict())
    return result


def compare_schedules(
    directory: Path, metadata: Mapping[str, Mapping[str, Any]], strict: bool
) -> list[CheckResult]:
    """Return one check if the `metadata` of `hls` and `rtl` differ in schedule; otherwise none."""
    hls, rtl = metadata["hls"], metadata["rtl"]
    keys = {"schedule", "top", "device", "latency", "interval"} & hls.keys() & rtl.keys()
    if all(hls[key] == rtl[key] for key in keys):
        return []
    summaries = (
        f"{target}/ is {fields['top']} for {fields['part']} with latency {fields['latency']:,} and"
        f" interval {fields['interval']:,}"
        for target, fields in metadata.items()
    )
    argument = shlex.quote(str(directory))
    detail = (
        f"the C++ and the RTL follow different schedules: {'; '.join(summaries)}. To use the"
        f" stored one for both, run `fxflow emit-rtl {argument}` and `fxflow emit-hls {argument}`"
    )
    return [CheckResult("schedule", "failed" if strict else "warning", detail)]


def render_junit_xml(suite_name: str, checks: list[CheckResult]) -> bytes:
    statuses = [check.status for check in checks]
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name=_sanitize_xml_text(suite_name),
        tests=str(len(checks)),
        failures=str(statuses.count("failed")),
        errors="0",
        skipped=str(statuses.count("skipped")),
        time=f"{sum(check.seconds for check in checks):.3f}",
    )
    for check in checks:
        case = ElementTree.SubElement(
            suite,
            "testcase",
            classname="fxflow.verify",
            name=check.name,
            time=f"{check.seconds:.3f}",
        )
        if check.status == "warning":
            ElementTree.SubElement(case, "system-out").text = _sanitize_xml_text(str(check))
        elif check.status != "passed":
            tag = "failure" if check.status == "failed" else "skipped"
            cause = ElementTree.SubElement(case, tag, message=_sanitize_xml_text(check.detail))
            cause.text = _sanitize_xml_text(str(check))
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True)


def _run_timed(name: str, run: Callable[[], Iterable[CheckResult]]) -> list[CheckResult]:
    """Return the checks of `run`, with its time divided evenly. A build error is a failed check."""
    start = time.perf_counter()
    checks: list[CheckResult] = []
    try:
        checks.extend(run())
    except CheckFailed as error:
        checks.append(CheckResult(name, "failed", str(error)))
    seconds = round((time.perf_counter() - start) / len(checks), 3)
    return [replace(check, seconds=seconds) for check in checks]


def _make_skipped_check(name: str, directory: Path) -> CheckResult:
    reason = f"there is no {directory}; `fxflow emit-{directory.name}` writes it"
    return CheckResult(name, "skipped", reason)


def _check_test_accuracy(design: Design) -> list[CheckResult]:
    """Return a failed check if the test samples of `quantize` contradicted its constraint."""
    if not (violations := design.summary.get("violations")):
        return []
    detail = (
        f"the test samples contradict the accuracy constraint: they show"
        f" {' and '.join(violations)}; run `fxflow quantize` again with representative samples"
    )
    return [CheckResult("accuracy", "failed", detail)]


def _check_emulator(design: Design) -> Iterable[CheckResult]:
    netlist, golden = design.netlist, read_golden(design)
    inputs = {port.name: golden[port.tensor.name] for port in netlist.inputs}
    if mismatch := find_first_mismatch(netlist, golden, trace_netlist(netlist, inputs)):
        yield CheckResult("emulator", "failed", str(mismatch), mismatch)
    else:
        detail = f"samples {count_samples(golden):,}, signals {len(golden):,}"
        yield CheckResult("emulator", "passed", detail)


def _check_cpp_rules(design: Design) -> Iterable[CheckResult]:
    rules = check_cpp(design)
    if rules.passed:
        lines = ["no violations; Vitis itself has not read the code"]
        lines += [f"warning: {warning}" for warning in rules.warnings]
        lines += ["`fxflow emit-hls` writes C++ without these warnings"] * bool(rules.warnings)
        yield CheckResult("cpp rules", "passed", "\n".join(lines))
    else:
        yield CheckResult("cpp rules", "failed", "\n".join(map(str, rules.violations)))


def _check_cpp(design: Design, name: str, samples: int | None, seed: int) -> Iterable[CheckResult]:
    """Run `csim` on all golden samples, or under the sanitizers on `samples` of them."""
    result = csim(design, samples=samples, sanitize=bool(samples), seed=seed)
    if result.passed:
        yield CheckResult(name, "passed", f"samples {result.samples:,}, signals {result.signals:,}")
    else:
        words = ["fxflow", "csim", str(design.folder), "--seed", str(seed)]
        command = shlex.join(words + ["--sanitize", "--samples", str(samples)] * bool(samples))
        detail = f"in the {result.scenario} test: {result.failure}"
        yield CheckResult(name, "failed", detail, result.mismatch, command=command)


def _check_rtl(design: Design, seed: int, waveform: bool) -> Iterable[CheckResult]:
    result = cosim(design, seed=seed, thorough=True, waveform=waveform)
    for scenario in result.scenarios:
        check = CheckResult(_RTL_CHECK_NAMES[scenario.scenario], "passed", str(scenario))
        if failure := scenario.failure:
            check = replace(check, status="failed", mismatch=failure.mismatch)
            if failure is result.failure:
                check = replace(check, waveform=result.waveform, command=result.command)
        yield check


def _sanitize_xml_text(text: str) -> str:
    """Replace the control characters in `text`, which XML cannot represent even escaped."""
    return "".join(c if c.isprintable() or c == "\n" else "?" for c in text)
