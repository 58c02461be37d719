"""The host code against a simulated top level, through a pseudo-terminal."""

import json
import os
from contextlib import ExitStack

import numpy as np
import pytest
from click.testing import CliRunner

import fxflow
from fxflow.cli import main
from fxflow.codegen.board import schedule_board
from fxflow.design.board_session import BoardSession, get_port_layouts
from fxflow.design.store import read_golden
from fxflow.link.protocol import Command, Frame, encode_frame, pack_sample
from fxflow.link.serial_link import LinkError
from fxflow.targets.boards import find_board
from tests.boards.faults import FAULT_TIMEOUT_SECONDS, FAULTS, inject_fault
from tests.multi_port import make_two_port_design
from tests.verification.designs import make_weighted_sum_design

# 8.33 cycles per bit: near the minimum, and not an integer.
BOARD = {"base": "ulx3s", "clock_mhz": 25}


@pytest.fixture(scope="module")
def design(tmp_path_factory):
    return make_two_port_design(tmp_path_factory.mktemp("link") / "design")


@pytest.fixture(scope="module")
def simulated(design):
    with fxflow.simulate_board(design, BOARD, samples=1) as board:
        yield board


@pytest.fixture
def session(design, simulated):
    with fxflow.connect_board(design, simulated.port, timeout=simulated.timeout) as session:
        yield session


@pytest.fixture(scope="module")
def golden_samples(design):
    """Pairs of raw inputs and expected raw outputs, each a list by port."""
    golden, netlist = read_golden(design), design.netlist
    return [
        (
            [golden[x.tensor.name][index] for x in netlist.inputs],
            [golden[y.tensor.name][index].tolist() for y in netlist.outputs],
        )
        for index in range(16)
    ]


def assert_correct_inference(session, sample):
    inputs, expected = sample
    assert [values.tolist() for values in session.infer_sample(inputs)] == expected


def invoke_run(design, port, tmp_path, *options):
    rng = np.random.default_rng(0)
    samples = {"image": rng.uniform(-1, 1, (40, 2, 3)), "profile": rng.uniform(0, 3, (40, 4))}
    np.savez(tmp_path / "samples.npz", **samples)
    arguments = ["run", design.folder, "--data", tmp_path / "samples.npz", "--port", port, *options]
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False), samples


def test_run_writes_the_boards_outputs_and_latency(design, simulated, tmp_path):
    options = "--timeout", simulated.timeout, "-o", tmp_path / "out.npz", "--json"
    result, samples = invoke_run(design, simulated.port, tmp_path, *options)
    assert result.exit_code == 0, result.output
    schedule = schedule_board(design, find_board(BOARD)).core.schedule
    assert json.loads(result.stdout)["latency"] == schedule.latency
    for name, expected in design.run(samples).items():
        np.testing.assert_array_equal(np.load(tmp_path / "out.npz")[name], expected)


def test_run_fails_on_a_wrong_result(design, simulated, tmp_path, monkeypatch):
    infer_sample = BoardSession.infer_sample

    def corrupt_result(session, inputs):
        outputs = infer_sample(session, inputs)
        outputs[1][2] ^= session.sample_count == 8
        return outputs

    monkeypatch.setattr(BoardSession, "infer_sample", corrupt_result)
    options = "--timeout", simulated.timeout, "-o", tmp_path / "out.npz"
    result, _ = invoke_run(design, simulated.port, tmp_path, *options)
    assert result.exit_code == 1 and not (tmp_path / "out.npz").exists()
    assert "in sample 7, output 'features', element [2]" in result.stderr


@pytest.mark.parametrize("direction", ["request", "reply"])
@pytest.mark.parametrize("fault", FAULTS)
def test_fault_is_detected_and_the_next_sample_is_correct(
    session, golden_samples, direction, fault
):
    for index in (2, 3, 8, 14):  # in the header, the payload and a request's checksum
        with (
            inject_fault(session.link, direction, fault, index),
            pytest.raises(LinkError, match="corrupt frame"),
        ):
            session.infer_sample(golden_samples[index][0])
        assert_correct_inference(session, golden_samples[index + 1])


def test_dropped_closing_flag_is_a_timeout_and_the_sample_is_discarded(session, golden_samples):
    inputs, link = golden_samples[0][0], session.link
    payload = pack_sample(get_port_layouts(session.design.netlist.inputs), inputs)
    index = len(encode_frame(Frame(Command.INFER, 3, payload))) - 1  # after IDENTIFY, CLEAR_STATE
    with (
        inject_fault(link, "request", "dropped", index, FAULT_TIMEOUT_SECONDS),
        pytest.raises(LinkError, match="timeout: no reply"),
    ):
        session.infer_sample(inputs)
    assert_correct_inference(session, golden_samples[1])


@pytest.mark.parametrize(
    "command, payload, expected",
    [
        (Command.INFER, bytes(8), "the length is wrong"),
        (Command.INFER, bytes(10), "the length is wrong"),
        (0x55, b"", "does not implement"),
    ],
)
def test_board_rejects_a_valid_checksum_on_an_invalid_request(
    session, golden_samples, command, payload, expected
):
    with pytest.raises(LinkError, match=expected):
        session.link.send_request(command, payload)
    assert_correct_inference(session, golden_samples[0])


def test_stale_bitstream_is_detected(simulated, tmp_path):
    other = make_weighted_sum_design(tmp_path)
    with pytest.raises(fxflow.CheckFailed, match=r"stale bitstream.*fxflow build"):
        fxflow.run(other, np.ones((2, 1, 1, 4)), port=simulated.port, timeout=simulated.timeout)


def test_silent_port_is_a_timeout(design, tmp_path):
    with ExitStack() as stack:
        controller, device = os.openpty()
        stack.callback(os.close, controller)
        stack.callback(os.close, device)
        result, _ = invoke_run(design, os.ttyname(device), tmp_path, "--timeout", 0.05)
    assert result.exit_code == 1 and "timeout: no reply" in result.stderr


@pytest.mark.parametrize(
    "port, options, expected",
    [
        ("missing", [], "No such file"),
        ("samples.npz", [], "not a serial port"),
        ("missing", ["--timeout", "nan"], "--timeout nan is out of range"),
        ("missing", ["--baud", "0"], "--baud 0 is out of range"),
    ],
)
def test_invalid_port_option_is_an_input_error(design, tmp_path, port, options, expected):
    result, _ = invoke_run(design, tmp_path / port, tmp_path, *options)
    assert result.exit_code == 2 and expected in result.stderr
