"""Chooses the range of a recurrent state by its effect on the outputs, and not by its values.

Some units of an LSTM integrate without bound, while only their sign is read. Covering them would
leave no fraction bits for the others, whose rounding errors accumulate. Both errors are therefore
measured with the loop closed.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from math import frexp

import numpy as np
from numpy.typing import NDArray

from fxflow.fixed_point import Format
from fxflow.ir.feedback import find_reachable
from fxflow.ir.graph import Activation, Elementwise, Graph, strip_argmax
from fxflow.metrics import compute_sqnr
from fxflow.quantization.perturbation import ElementFunction, run_perturbed
from fxflow.quantization.points import QuantizationPoint
from fxflow.quantization.quantile_sketch import CLIPPED_BITS, QuantileSketch

PROBE_SEQUENCES, PROBE_STREAM_STEPS = 128, 1024
MAX_SATURATION_ERROR = 0.03  # of an output's power: 15 dB, below any useful design
PROBE_BITS = 10.37  # below the smallest harmless bound: small-signal, and off every binary grid
# Unseen samples exceed the probed ones. Each further bit of range is assumed to divide their
# saturation error by this factor.
HEADROOM_ERROR_RATIO = 64.0
# An endless stream has peaks that are too rare for any probe, so its ranges are this much wider.
STREAM_HEADROOM_BITS = 2
# Beyond a uniform width, for both a long range and a fine step. An integer LSTM usually has 16 bits
# of cell state for 8 bits elsewhere.
EXTRA_STATE_BITS = 4


@dataclass(frozen=True, eq=False)
class StateSketch(QuantileSketch):
    """Its errors are those of the outputs: `rounding_gain` times the squared step, plus saturation.

    `saturation_errors` are for the ascending magnitudes `bounds`. `extra_bits` are added to a
    uniform width.
    """

    bounds: NDArray = field(kw_only=True)
    saturation_errors: NDArray = field(kw_only=True)
    rounding_gain: float = field(kw_only=True)
    extra_bits: int = field(kw_only=True)

    def scale_values(self, scale: float) -> "StateSketch":
        scaled = replace(self, values=self.values * scale, bounds=self.bounds * scale)
        return replace(scaled, rounding_gain=self.rounding_gain / scale**2)

    def compute_errors(self, format: Format, steps: NDArray) -> NDArray:
        bits, measured_bits = np.log2((format.raw_max + 1) * steps), np.log2(self.bounds)
        errors = 2.0 ** np.interp(bits, measured_bits, np.log2(self.saturation_errors))
        errors *= 4.0 ** np.maximum(measured_bits[0] - bits, 0)
        errors /= HEADROOM_ERROR_RATIO ** np.maximum(bits - measured_bits[-1], 0)
        return errors + self.rounding_gain * steps**2


def measure_state_sketches(
    graph: Graph, x: NDArray, sketches: Mapping[str, QuantileSketch]
) -> dict[str, QuantileSketch]:
    """Return `sketches`, with a StateSketch for each state that tolerates saturation."""
    delays = [node for node in graph.delay_nodes if node.name in graph.loop_names]
    results, graph = dict(sketches), strip_argmax(graph)
    if not delays:
        return results
    count, headroom_bits = PROBE_SEQUENCES, 0
    if graph.has_persistent_state:
        count = -(-PROBE_STREAM_STEPS // max(delay.steps for delay in delays))
        headroom_bits = STREAM_HEADROOM_BITS
    tensors = graph.trace(x[: min(count, graph.batch_size)])

    def measure_error(name: str, function: ElementFunction) -> float:
        perturbed = run_perturbed(graph, tensors, {name: function})
        sqnr = min(
            compute_sqnr(y.spec, *(y.layout.from_stream(t[y.tensor]) for t in (perturbed, tensors)))
            for y in graph.outputs
        )
        return 10 ** (-sqnr / 10)

    for name in dict.fromkeys(delay.feedback for delay in delays if delay.feedback in sketches):
        magnitudes = np.abs(tensors[name])
        # Saturating most values is never harmless, which also ends the search for an unused state.
        bound, min_bound = (
            2.0 ** frexp(magnitudes.max())[1] / 2,
            max(np.median(magnitudes), magnitudes.max() / 2**CLIPPED_BITS),
        )
        errors: dict[float, float] = {}
        while bound > min_bound and max(errors.values(), default=0) <= MAX_SATURATION_ERROR:
            errors[bound] = measure_error(name, partial(np.clip, a_min=-bound, a_max=bound))
            bound /= 2
        if len(errors) < 3:
            continue
        step = 2 * min(errors) * 2.0**-PROBE_BITS
        rounding_error = measure_error(name, partial(_round_to_step, step=step))
        results[name] = StateSketch(
            sketches[name].values,
            sketches[name].fractions,
            bounds=np.ldexp([*errors], headroom_bits)[::-1],
            saturation_errors=np.maximum.accumulate([*errors.values()])[::-1],
            rounding_gain=rounding_error / step**2,
            extra_bits=EXTRA_STATE_BITS + headroom_bits,
        )
    return results


def find_state_bits(
    graph: Graph, sketches: Mapping[str, QuantileSketch]
) -> dict[QuantizationPoint, int]:
    """Return the bits to add to a uniform width, for each integrating state.

    In a stream its gates get them too. A forget gate of 1 - ε has a memory of 1 / ε steps, so its
    rounding error is amplified by that factor, and the output's error grows for as long.
    """
    nodes, state_bits = graph.nodes_by_name, dict[QuantizationPoint, int]()
    operands = {name: node.inputs for name, node in nodes.items() if isinstance(node, Elementwise)}
    for name, sketch in sketches.items():
        if not isinstance(sketch, StateSketch):
            continue
        sources = find_reachable(operands, nodes[name].inputs) if graph.has_persistent_state else ()
        gates = [
            source
            for source in sorted(sources)
            if isinstance(nodes[source], Activation)
            and source in sketches
            and sketches[source].values.min() >= 0
        ]
        state_bits |= dict.fromkeys(map(QuantizationPoint, [name, *gates]), sketch.extra_bits)
    return state_bits


def _round_to_step(values: NDArray, step: float) -> NDArray:
    return np.rint(values / step) * step
