"""Cores with several inputs and outputs: RTL, C++, vectors and host drivers."""

import ctypes
import json
import runpy
import shutil
import sys
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fxflow
from fxflow import tools
from fxflow.design import save_design
from fxflow.design.interface import Interface, make_identifiers
from fxflow.design.store import read_emitted_metadata, read_golden
from fxflow.hardware import make_random_schedule
from tests.multi_port import make_two_port_design
from tests.random_graphs import lint_rtl
from tests.verification.designs import replace_in_file

PREFIXES = ["s_axis_image", "s_axis_profile", "m_axis_scores", "m_axis_features"]


@pytest.fixture(scope="module")
def design(tmp_path_factory):
    design = make_two_port_design(tmp_path_factory.mktemp("ports") / "design")
    fxflow.emit_rtl(design, interval=12)
    fxflow.emit_hls(design)
    return design


@pytest.fixture(scope="module")
def port_values(design):
    """The golden vectors as real values in the model's shapes, by port name."""
    golden, graph, netlist = read_golden(design), design.model, design.netlist
    return {
        port.name: port.layout.from_stream(golden[x.tensor.name] * 2.0**-x.tensor.fraction_bits)
        for port, x in zip(
            graph.inputs + graph.outputs, netlist.inputs + netlist.outputs, strict=True
        )
    }


@pytest.fixture(scope="module")
def port_bytes(design, tmp_path_factory):
    """Each sample's bytes without padding, by port name, as `vectors` writes them."""
    directory = fxflow.vectors(design, out=tmp_path_factory.mktemp("vectors")).folder
    interface, frames = json.loads((directory / "interface.json").read_text()), {}
    for port in interface["inputs"] + interface["outputs"]:
        lines = (directory / port["file"]).read_text().split()
        data = np.frombuffer(b"".join(bytes.fromhex(line)[::-1] for line in lines), np.uint8)
        size = port["elements"] * port["lane_bits"] // 8
        frames[port["name"]] = data.reshape(len(lines) // port["beats"], -1)[:, :size]
    return frames


@given(st.lists(st.text("aA_/2é \n") | st.sampled_from(["a", "a_word", "a_TDATA", "a" * 99])))
def test_port_identifiers_are_valid_and_unique(names):
    identifiers = make_identifiers(names)
    assert all(x.isascii() and f"s_{x}".isidentifier() and "__" not in x for x in identifiers)
    derived = [f"{x}{suffix}".lower() for x in identifiers for suffix in ("", "_word", "_TDATA")]
    assert len(set(derived)) == 3 * len(names)


def test_port_identifiers_keep_readable_names():
    names = ["image", "/head/Gemm_output_0", "input.1", "Image", "画像"]
    assert make_identifiers(names) == ["image", "head_Gemm_output_0", "input_1", "Image_2", "port"]


def test_both_back_ends_pass_verify(design):
    result = fxflow.verify(design, strict=True)
    assert [check.status for check in result.checks] == ["passed"] * 11, result
    assert lint_rtl(design.folder / "rtl") is None
    interface = Interface.from_json(read_emitted_metadata(design, "rtl")["interface"])
    assert [port.prefix for port in interface.ports] == PREFIXES
    wrapper = (design.folder / "integration" / "fxflow_wrapper.v").read_text()
    assert f"ASSOCIATED_BUSIF {':'.join(PREFIXES)}," in wrapper


def test_measured_cycles_equal_the_schedule(tmp_path, port_values):
    design = make_two_port_design(tmp_path)
    schedule = make_random_schedule(design.netlist, 3)
    fxflow.emit_rtl(design, schedule=schedule)
    result = fxflow.cosim(design, {name: port_values[name] for name in ("image", "profile")})
    assert result.passed, result
    assert (result.latency, result.interval) == (schedule.latency, schedule.timing.interval)


def test_a_handshake_on_the_wrong_port_fails(design, tmp_path):
    directory = shutil.copytree(design.folder, tmp_path / "design")
    top = directory / "rtl" / "fxflow_top.sv"
    replace_in_file(top, "ready(m_axis_features_TREADY)", "ready(m_axis_scores_TREADY)")
    result = fxflow.cosim(directory, waveform=False)
    assert "port m_axis_features" in result.failure.message


def test_external_rtl_is_matched_by_port_name(design):
    result = fxflow.cosim(design, rtl=design.folder / "rtl", samples=3)
    assert result.passed and result.signals == 2, result


def test_the_c_header_converts_every_port(design, port_values, port_bytes, tmp_path):
    functions = ["pack_image", "pack_profile", "unpack_scores", "unpack_features"]
    text = f'#include "{design.folder}/integration/fxflow_io.h"\n'
    text += "".join(f"void {f}(void *a, void *b) {{ fxflow_{f}(a, b); }}\n" for f in functions)
    (tmp_path / "host.c").write_text(text)
    options = ["-x", "c", "-std=c99", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
    tools.run_program("c++", [*options, "host.c", "-o", "host.so"], cwd=tmp_path)
    library = ctypes.CDLL(str(tmp_path / "host.so"))
    for function in functions:
        action, name = function.split("_")
        values, frame = port_values[name][0], port_bytes[name][0].copy()
        source, expected = (np.float32(values), frame) if action == "pack" else (frame, values)
        actual = np.zeros_like(expected)
        library[function](source.ctypes, actual.ctypes)
        np.testing.assert_array_equal(actual, expected)


def test_the_pynq_driver_starts_all_transfers_before_waiting(
    design, port_values, port_bytes, monkeypatch
):
    pynq = SimpleNamespace(allocate=lambda shape, dtype: nullcontext(np.zeros(shape, dtype)))
    monkeypatch.setitem(sys.modules, "pynq", pynq)
    transfer_counts = dict.fromkeys(port_bytes, 0)

    def check_all_started():
        assert len(set(transfer_counts.values())) == 1

    def make_dma(name):
        def send_frame(buffer):
            np.testing.assert_array_equal(buffer, port_bytes[name][transfer_counts[name]])
            transfer_counts[name] += 1

        def receive_frame(buffer):
            buffer[:] = port_bytes[name][transfer_counts[name]]
            transfer_counts[name] += 1

        return SimpleNamespace(
            buffer_max_size=16383,
            sendchannel=SimpleNamespace(transfer=send_frame, wait=check_all_started),
            recvchannel=SimpleNamespace(transfer=receive_frame, wait=check_all_started),
        )

    driver = runpy.run_path(design.folder / "integration" / "fxflow_pynq.py")
    dmas = {name: make_dma(name) for name in port_bytes}
    outputs = driver["run"](dmas, port_values)
    assert list(outputs) == ["scores", "features"]
    for name, actual in outputs.items():
        np.testing.assert_array_equal(actual, port_values[name])
    with pytest.raises(ValueError, match="equal sample counts"):
        driver["run"](dmas, port_values | {"image": port_values["image"][:2]})


def test_arbitrary_port_names_remain_text(design, tmp_path):
    names = {
        "image": "a\n`error */ \"'\\",
        "profile": "A error",
        "scores": "😀",
        "features": "[x]$y",
    }

    def rename_ports(ir):
        sides = {side: getattr(ir, side) for side in ("inputs", "outputs")}
        return replace(
            ir, **{k: tuple(replace(p, name=names[p.name]) for p in v) for k, v in sides.items()}
        )

    graph, netlist, golden = (
        rename_ports(design.model),
        rename_ports(design.netlist),
        read_golden(design),
    )
    renamed = replace(design, model=graph, plan=replace(design.plan, graph=graph), netlist=netlist)
    inputs = {port.name: golden[port.tensor.name] for port in netlist.inputs}
    emitted = fxflow.emit_rtl(save_design(renamed, tmp_path, inputs), interval=12)
    assert lint_rtl(emitted.folder) is None
    assert [port.name for port in emitted.core.interface.ports] == list(names.values())
    driver = runpy.run_path(tmp_path / "integration" / "fxflow_pynq.py")
    assert set(names.values()) <= set(driver["run"].__code__.co_consts)
