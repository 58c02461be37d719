"""The vendor scripts, run by tclsh against recording stubs, and the readers of real reports."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

import fxflow
from fxflow.design.store import read_result
from fxflow.synthesis.vendor import format_vendor_reports, run_vendor_tools
from fxflow.tools.vendor_reports import read_csynth, read_timing, read_utilization
from tests.verification import designs

STUBS = Path(__file__).with_name("vendor_stubs.tcl")


@pytest.fixture
def install_stubs(tmp_path, monkeypatch):
    """Isolate PATH; return a function that adds stubs to it under the vendor tools' names."""
    tclsh = shutil.which("tclsh")
    if not tclsh:
        pytest.skip("tclsh runs the vendor scripts; install Tcl")
    directory = tmp_path / "bin"
    directory.mkdir()
    monkeypatch.setenv("PATH", str(directory))

    def write_stubs(*names):
        for name in names:
            (directory / name).write_text(
                f'#!/bin/sh\nexec {shlex.join([tclsh, str(STUBS)])} "$@"\n'
            )
            (directory / name).chmod(0o755)

    return write_stubs


@pytest.fixture
def design(tmp_path):
    design = designs.make_branching_design(tmp_path / "a [design] $here")
    fxflow.emit_rtl(design, part="xc7z020", interval=200, input_lanes=1, name="net")
    fxflow.emit_hls(design)
    return design


def read_recorded_calls(directory):
    return [line.split("\t") for line in (directory / "calls.txt").read_text().splitlines()]


@pytest.mark.parametrize("command", ["vitis-run", "vitis_hls"])
def test_vitis_runs_every_step(design, install_stubs, command):
    install_stubs(command)
    reports = run_vendor_tools(design)
    assert read_recorded_calls(design.folder / "vendor" / "vitis") == [
        ["open_project", "-reset", "project"],
        ["add_files", "net_top.cpp", "-cflags", "-std=c++14"],
        ["add_files", "-tb", "net_tb.cpp", "-cflags", "-std=c++14"],
        ["add_files", "-tb", "net_input.dat"],
        ["add_files", "-tb", "net_expected.dat"],
        ["set_top", "net_top"],
        ["open_solution", "-reset", "solution", "-flow_target", "vivado"],
        ["set_part", "xc7z020clg400-1"],
        ["create_clock", "-period", "10"],
        ["csim_design"],
        ["csynth_design"],
        ["cosim_design"],
        ["export_design", "-format", "ip_catalog"],
    ]
    assert reports == read_result(design, "vendor") and list(reports) == ["vitis"]
    assert "estimates 1,234 LUT, 5 DSP" in next(format_vendor_reports(reports))


def test_vitis_script_runs_only_selected_steps(design, install_stubs):
    install_stubs("vitis-run")
    environment = {**os.environ, "FXFLOW_STEPS": "csim csynth"}
    subprocess.run(["vitis-run", "hls/run.tcl"], cwd=design.folder, env=environment, check=True)
    assert read_recorded_calls(design.folder)[-2:] == [["csim_design"], ["csynth_design"]]


def test_the_config_names_files_that_exist(design):
    lines = (design.folder / "hls" / "hls_config.cfg").read_text().splitlines()
    settings = [line.split("=", 1) for line in lines if "=" in line and line[0] != "#"]
    file_names = [value for key, value in settings if key.endswith(".file")]
    assert settings[0] == ["part", "xc7z020clg400-1"] and ["syn.top", "net_top"] in settings
    assert len(file_names) == 4 and all(
        (design.folder / "hls" / name).is_file() for name in file_names
    )


def test_vivado_routes_the_rtl_under_its_clock(design, install_stubs):
    install_stubs("vivado")
    reports = run_vendor_tools(design)
    recorded = read_recorded_calls(design.folder / "vendor" / "vivado")
    assert [call[0] for call in recorded] == [
        "set_msg_config",
        *("read_verilog", "read_mem", "read_xdc", "get_ports", "create_clock", "synth_design"),
        *("opt_design", "place_design", "route_design", "report_utilization"),
        *("report_timing_summary", "write_checkpoint"),
    ]
    assert recorded[6][1:5] == ["-top", "net_top", "-part", "xc7z020clg400-1"]
    assert reports["vivado"]["resources"] == {"lut": 321, "bram": 3}
    assert "NOT met" in next(format_vendor_reports(reports))


def test_synth_runs_vendor_tools_unless_disabled(design, install_stubs, monkeypatch):
    system = os.environ["PATH"]
    install_stubs("vivado")
    monkeypatch.setenv("PATH", system + os.pathsep + os.defpath)
    yosys_only = fxflow.synth(design, vendor=False)
    assert yosys_only.passed and not (design.folder / "vendor").exists()
    monkeypatch.setattr("fxflow.synthesis.synth.map_rtl", lambda *_: yosys_only.mapped)
    with_vendor = fxflow.synth(design)
    assert with_vendor.resources == yosys_only.resources and with_vendor.failures == [
        "it misses timing in Vivado"
    ]


def test_synth_of_cpp_alone_needs_vitis(design, install_stubs):
    shutil.rmtree(design.folder / "rtl")
    with pytest.raises(fxflow.InputError, match="emit-rtl"):
        fxflow.synth(design)
    install_stubs("vitis-run")
    result = fxflow.synth(design)
    assert result.passed and result.as_dict()["vendor"]["vitis"]["resources"]["lut"] == 1234
    assert "Yosys" not in str(result)


def test_the_ip_script_packages_every_file(design, install_stubs, tmp_path):
    install_stubs("vivado")
    script = design.folder / "integration" / "package_ip.tcl"
    subprocess.run(["vivado", "-source", script], cwd=tmp_path, check=True)
    recorded = read_recorded_calls(tmp_path)
    added = " ".join(call[-1] for call in recorded if call[0] == "add_files")
    assert all(path.name in added for path in design.folder.glob("rtl/net_*"))
    assert [call[2] for call in recorded if "-busif" in call] == ["s_axis", "m_axis"]
    assert [call[0] for call in recorded[-2:]] == ["ipx::save_core", "close_project"]


@pytest.mark.parametrize(
    "variable, value, message",
    [
        ("STUB_FAILS", "csynth_design", "vitis-run failed: ERROR: csynth_design broke; see"),
        ("STUB_FAILS", "route_design", "vivado failed: ERROR: route_design broke; see"),
        ("STUB_SILENT", "1", "co-simulation did not report a pass"),
    ],
)
def test_failed_run_removes_stored_result(
    design, install_stubs, monkeypatch, variable, value, message
):
    install_stubs("vitis-run", "vivado")
    run_vendor_tools(design)
    monkeypatch.setenv(variable, value)
    with pytest.raises(fxflow.CheckFailed, match=message):
        run_vendor_tools(design)
    assert read_result(design, "vendor") is None


def test_nothing_runs_without_a_tool_or_for_a_lattice_part(design, install_stubs):
    assert run_vendor_tools(design) == {}
    install_stubs("vitis-run", "vivado")
    fxflow.emit_rtl(design, part="ecp5-25f", interval=200)
    fxflow.emit_hls(design)
    assert run_vendor_tools(design) == {}


def test_vivado_hls_report(shared):
    report = read_csynth(shared / "vendor-reports" / "2020.1_myproject_csynth.xml")
    assert report["resources"] == {"bram": 0, "dsp": 73, "ff": 7969, "lut": 2532, "uram": 0}
    keys = ("version", "part", "top", "target_ns", "estimated_ns", "latency", "interval")
    assert [report[k] for k in keys] == ["2020.1", "xc7z020-clg400-1", "myproject", 5, 4.049, 10, 8]
    assert report["ports"]["fc1_input_V_data_0_V_TDATA"] == 16


def test_vitis_reports(shared):
    old, middle, new = (
        read_csynth(shared / "vendor-reports" / f"{version}_csynth.xml")
        for version in ("2022.2", "2023.2", "2024.2.1")
    )
    assert sorted(loop["ii"] for loop in old["slow_loops"]) == [2, 2, 8]
    assert middle["version"] == "2023.2" and middle["resources"]["lut"] > 0
    assert (new["latency"], new["interval"], new["estimated_ns"]) == (None, None, 2.892)
    assert new["resources"] == {"bram": 57, "dsp": 94, "ff": 55409, "lut": 53593, "uram": 2}
    assert [(loop["loop"], loop["ii"]) for loop in new["slow_loops"]] == [("VITIS_LOOP_61_2", 3)]
    issues = sorted(violation["issue"] for violation in new["violations"])
    assert issues == ["II Violation", "Timing Violation", "Timing Violation"]


@pytest.mark.parametrize("part, lut, ff", [("xc7z020", 269, 534), ("xczu3eg", 282, 373)])
def test_vivado_reports(shared, part, lut, ff):
    stem = shared / "vendor-reports" / f"vivado2020.2_{part}"
    report = read_utilization(Path(f"{stem}_utilization.rpt"))
    assert report["resources"] == {"lut": lut, "ff": ff, "bram": 0, "dsp": 4}
    assert report["version"] == "2020.2" and report["part"].removeprefix("xc").startswith(part[2:])
    timing = read_timing(Path(f"{stem}_timing_summary.rpt"))
    assert timing["met"] and timing["period_ns"] == 10
    assert part != "xc7z020" or (timing["setup_slack_ns"], timing["hold_slack_ns"]) == (
        3.993,
        0.073,
    )


@pytest.mark.parametrize("read", [read_csynth, read_utilization, read_timing])
def test_missing_or_truncated_report_is_rejected(read, tmp_path):
    (tmp_path / "truncated").write_text("<profile><AreaEst")
    for name in ("truncated", "missing"):
        with pytest.raises(fxflow.CheckFailed, match=f"cannot read the report .*{name}"):
            read(tmp_path / name)


def test_foreign_work_directory_is_not_deleted(design, install_stubs):
    install_stubs("vivado")
    notes = design.folder / "vendor" / "vivado" / "notes.txt"
    notes.parent.mkdir(parents=True)
    notes.touch()
    with pytest.raises(fxflow.InputError, match="was not written by fxflow"):
        run_vendor_tools(design)
    assert notes.exists()
