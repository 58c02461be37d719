"""Every integer operation against reference loops, at widths around each dtype's limit."""

import operator
import pickle
from fractions import Fraction
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import assume, given, reject, settings
from hypothesis import strategies as st

from fxflow.emulator import executor, function_builder, fusion
from fxflow.emulator.executor import run_netlist, trace_netlist
from fxflow.fixed_point import Format, Overflow, Rounding, quantize_values
from fxflow.ir.graph import Input
from fxflow.ir.netlist import IntegerTensor, operations
from fxflow.ir.netlist.builder import NetlistBuilder
from fxflow.ir.plan import QuantizedWeights
from fxflow.ir.window import Window
from fxflow.support.errors import InputError
from tests.ir import loops
from tests.ir.netlists import make_chain_netlist

thorough = settings(max_examples=200, deadline=None, derandomize=True)

BOUNDARY_WIDTHS = [1, 2, 7, 8, 9, 15, 16, 17, 23, 24, 25, 31, 32, 33, 52, 53, 54, 62, 63]
widths = st.sampled_from(BOUNDARY_WIDTHS) | st.integers(1, 63)
byte_widths = st.integers(1, 8)
seeds = st.integers(0, 1 << 16)


@st.composite
def random_formats(draw, widths=widths, fraction_bit_counts=None):
    width = draw(widths)
    fraction_bits = draw(
        st.integers(-3, 8) | st.integers(0, width)
        if fraction_bit_counts is None
        else fraction_bit_counts
    )
    modes = st.sampled_from(Rounding), st.sampled_from(Overflow)
    return Format(width, width - fraction_bits, draw(st.booleans()), *map(draw, modes))


@st.composite
def random_windows(draw, channels):
    def draw_pair(low, high):
        return draw(st.tuples(st.integers(low, high), st.integers(low, high)))

    pads = (draw_pair(-1, 2), draw_pair(-1, 2)) if draw(st.booleans()) else ((0, 0), (0, 0))
    shape = (draw(st.integers(2, 6)), draw(st.integers(2, 10)), channels)
    dilation = draw(st.sampled_from([(1, 1), (1, 1), (2, 1), (1, 2)]))
    window = Window(shape, draw_pair(1, 4), draw_pair(1, 2), dilation, *pads)
    assume(min(window.output_shape) > 0)
    return window


def make_tensor(name, size, format):
    return IntegerTensor(name, int(size), format, format.raw_min, format.raw_max)


def make_raw_values(low, high, shape, seed):
    """Return a mix of both bounds, rounding ties, and raw values of every magnitude."""
    rng = np.random.default_rng(seed)
    uniform = rng.integers(low, high, shape, endpoint=True)
    smaller = uniform >> rng.integers(0, max(high, -low).bit_length() + 1, shape)
    ties = uniform >> (cleared_bits := rng.integers(0, 20, shape)) << cleared_bits
    mixed = np.choose(rng.integers(0, 5, shape), [low, high, uniform, smaller, ties])
    return np.clip(mixed, low, high)


def make_samples(x, seed):
    extremes = np.repeat([[x.low], [x.high]], x.size, axis=1)
    return np.vstack([extremes, make_raw_values(x.low, x.high, (3, x.size), seed)])


def build_operations(add_operations):
    """Return the operations that `add_operations` adds; reject the example if they are too wide."""
    builder = NetlistBuilder(Input(name="layer", inputs=(), shape=(1, 1, 1)))
    try:
        add_operations(builder)
    except InputError:
        reject()
    return builder.operations


def check_operation(operation, reference, seed):
    """Assert that the output equals `reference` and is within its bounds, for each exact dtype."""
    inputs = [make_samples(x, seed + i) for i, x in enumerate(operation.inputs)]
    expected = [reference(*rows) for rows in zip(*(x.tolist() for x in inputs), strict=True)]
    assert operation.output.low <= min(map(min, expected))
    assert max(map(max, expected)) <= operation.output.high
    for dtype in (lambda x: np.int64, lambda x: x.dtype, get_narrowest_dtype):
        typed = [x.astype(dtype(s)) for x, s in zip(inputs, operation.inputs, strict=True)]
        assert operation.run(*typed).tolist() == expected
        assert all(np.array_equal(a, b) for a, b in zip(typed, inputs, strict=True))


def get_narrowest_dtype(x):
    return np.min_scalar_type(x.high if x.low >= 0 else -x.max_magnitude - 1)


@st.composite
def matvec_arguments(draw, widths):
    """Draw the arguments of `NetlistBuilder.add_matvec`."""
    groups = draw(st.sampled_from([1, 1, 2, 3, 16]))
    depth, group_outputs = (
        (1, 1) if groups == 16 else (draw(st.sampled_from([1, 2, 3, 16])) for _ in "ab")
    )
    window, seed = draw(random_windows(groups * depth)), draw(seeds)
    x = make_tensor("x", np.prod(window.shape), draw(random_formats(widths, st.just(0))))
    format = draw(random_formats(widths, st.just(0)))
    values = make_raw_values(
        format.raw_min, format.raw_max, (groups * group_outputs, *window.kernel, depth), seed
    )
    shifts = make_raw_values(0, draw(st.sampled_from([0, 0, 3])), len(values), seed)
    bias = make_raw_values(-1000, 1000, len(values), seed).astype(float)
    return "sum", x, window, QuantizedWeights(format, values, bias, shifts), groups


@thorough
@given(matvec_arguments(st.integers(1, 14) | st.integers(1, 40)), seeds)
def test_matvec(arguments, seed):
    (matvec,) = build_operations(lambda builder: builder.add_matvec(*arguments))
    for min_elements in (executor.MIN_COMPILED_ELEMENTS, 0):
        with patch.object(executor, "MIN_COMPILED_ELEMENTS", min_elements):
            check_operation(matvec, lambda x: loops.compute_matvec(matvec, x), seed)


@thorough
@given(
    matvec_arguments(byte_widths),
    random_formats(byte_widths, st.integers(-13, 2)),
    st.booleans(),
    st.booleans(),
    seeds,
)
def test_matvec_and_cast_on_fast_kernels(arguments, format, has_default_modes, relu, seed):
    format = Format(format.width, format.integer, format.signed) if has_default_modes else format
    matvec, cast = build_operations(
        lambda b: b.add_cast("y", b.add_matvec(*arguments), format, 0 if relu else None)
    )
    netlist, x = (
        make_chain_netlist(matvec.inputs[0], (matvec, cast)),
        make_samples(matvec.inputs[0], seed),
    )
    expected = [loops.compute_cast(cast, loops.compute_matvec(matvec, row)) for row in x.tolist()]
    with patch.object(executor, "MIN_COMPILED_ELEMENTS", 0):
        check_operation(matvec, lambda x: loops.compute_matvec(matvec, x), seed)
        assert run_netlist(netlist, x).tolist() == expected
        assert trace_netlist(netlist, x)[cast.name].tolist() == expected
    pickle.dumps(netlist)  # a netlist that has run can still be sent to other processes


def make_dense_netlist(weights, in_format, out_format):
    weights = np.array(weights).reshape(len(weights), 1, 1, -1)
    x, zeros = make_tensor("x", weights.shape[3], in_format), np.zeros(len(weights), np.int64)
    layer = QuantizedWeights(Format(9, 9), weights, zeros, zeros)
    matvec, cast = build_operations(
        lambda b: b.add_cast("y", b.add_matvec("sum", x, Window((1, 1, x.size)), layer), out_format)
    )
    return make_chain_netlist(x, (matvec, cast))


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("right_shift", [0, 1, 5, 12])
def test_the_byte_kernel_rounds_every_sum_as_the_cast_does(right_shift, signed):
    netlist = make_dense_netlist(
        [[1] + [64] * 65], Format(8, 8), Format(8, 8 + right_shift, signed)
    )
    matvec, cast = netlist.operations
    # Each tie that these weights reach, with its two neighbors.
    ties = ((np.arange(-130, 258) << right_shift) + (1 << right_shift >> 1))[:, None] + [-1, 0, 1]
    sums = ties[np.abs(ties) < 64 * 65 * 127]
    x = np.column_stack([sums % 64, (sums[:, None] // 64 + np.arange(65)) // 65])
    kernel = fusion.get_fast_kernel((matvec, cast))
    assert kernel(x).ravel().tolist() == loops.compute_cast(cast, sums.tolist())


@pytest.mark.parametrize("use_avx2", {False, function_builder.has_avx2()})
@pytest.mark.parametrize(
    ("weight", "bits"), [(-64, 8), (65, 8), (127, 7), (-128, 4), (-128, 8), (-256, 15), (3, 8)]
)
def test_fast_kernels_neither_saturate_nor_wrap_at_extreme_operands(
    weight, bits, use_avx2, monkeypatch
):
    monkeypatch.setattr(function_builder, "has_avx2", lambda: use_avx2)
    netlist = make_dense_netlist(
        [[weight] * 64] * 16, Format(bits, bits, signed=False), Format(8, 22)
    )
    matvec, x = netlist.operations[0], np.full((7, 64), (1 << bits) - 1)
    assert (fusion.get_fast_kernel((matvec,))(x) == 64 * weight * ((1 << bits) - 1)).all()


@thorough
@given(st.data(), random_formats(), st.sampled_from(["sum", "max", "argmax"]), seeds)
def test_reduce(data, format, mode, seed):
    window = data.draw(random_windows(data.draw(st.integers(1, 3))))
    x = make_tensor("x", np.prod(window.shape), format)
    (reduce,) = build_operations(lambda builder: builder.add_reduce("y", x, window, mode))
    check_operation(reduce, lambda x: loops.compute_reduce(reduce, x), seed)


@settings(thorough, max_examples=600)
@given(random_formats(), random_formats(), st.data(), seeds)
def test_cast(in_format, out_format, data, seed):
    bounds = st.none() | st.integers(-300, 300).map(lambda raw: raw * out_format.resolution)
    low, high = data.draw(bounds), data.draw(bounds)
    assume(low is None or high is None or low <= high)
    (cast,) = build_operations(
        lambda builder: builder.add_cast(
            "y", make_tensor("x", 12, in_format), out_format, low, high
        )
    )
    check_operation(cast, lambda x: loops.compute_cast(cast, x), seed)


@thorough
@given(
    random_formats(), random_formats(), st.sampled_from(["add", "sub", "mul", "max", "min"]), seeds
)
def test_elementwise(a, b, mode, seed):
    (elementwise,) = build_operations(
        lambda builder: builder.add_elementwise(
            "y", make_tensor("a", 8, a), make_tensor("b", 8, b), mode
        )
    )
    combine = {"max": max, "min": min}.get(mode) or getattr(operator, mode)
    lsbs = [Fraction(2) ** -format.fraction_bits for format in (a, b, elementwise.output.format)]

    def compute_expected(xs, ys):
        return [combine(x * lsbs[0], y * lsbs[1]) / lsbs[2] for x, y in zip(xs, ys, strict=True)]

    check_operation(elementwise, compute_expected, seed)


@thorough
@given(random_formats(), random_formats(), seeds)
def test_concat(a, b, seed):
    (concat,) = build_operations(
        lambda builder: builder.add_concat(
            "y", [make_tensor("a", 4, a), make_tensor("b", 2, b)], (2, 1)
        )
    )
    a_scale, b_scale = (
        1 << (concat.output.fraction_bits - format.fraction_bits) for format in (a, b)
    )

    def compute_expected(xs, ys):
        return [
            *(x * a_scale for x in xs[:2]),
            ys[0] * b_scale,
            *(x * a_scale for x in xs[2:]),
            ys[1] * b_scale,
        ]

    check_operation(concat, compute_expected, seed)


@settings(thorough, max_examples=60)
@given(random_formats(), st.tuples(*[st.integers(-1, 2)] * 4), seeds)
def test_pad_and_reorder(format, pads, seed):
    x, window = (
        make_tensor("x", 18, format),
        Window((3, 3, 2), pads_begin=pads[:2], pads_end=pads[2:]),
    )
    output = make_tensor("y", window.positions * 2, format)
    pad = operations.Pad(
        layer="pad", inputs=(x,), output=output, window=window, pad_value=format.raw_max
    )
    check_operation(
        pad,
        lambda x: [c for (tap,) in loops.iterate_patches(window, x, format.raw_max) for c in tap],
        seed,
    )

    (reorder,) = build_operations(
        lambda builder: builder.add_reorder("y", x, 6, np.array([4, 0]), 2)
    )
    check_operation(
        reorder, lambda x: [x[start + i] for start in (0, 6, 12) for i in (4, 0, 4, 0)], seed
    )


@settings(thorough, max_examples=60)
@given(random_formats(st.integers(1, 9)), random_formats(), seeds)
def test_lookup_table(in_format, out_format, seed):
    entries = make_raw_values(out_format.raw_min, out_format.raw_max, 1 << in_format.width, seed)
    x, y = make_tensor("x", 9, in_format), make_tensor("y", 9, out_format)
    table = operations.LookupTable(layer="table", inputs=(x,), output=y, entries=entries)
    check_operation(table, lambda x: [int(entries[raw % len(entries)]) for raw in x], seed)


@thorough
@given(random_formats(), st.sampled_from([np.float32, np.float64]), seeds)
def test_quantize(format, dtype, seed):
    half_lsbs = (
        np.append(make_raw_values(-(1 << 62), 1 << 62, 12, seed), [-3, -1, 0, 1, 3])
        * format.resolution
        / 2
    )
    half_lsbs = half_lsbs.astype(dtype)
    values = np.concatenate(
        [np.nextafter(half_lsbs, toward) for toward in (-np.inf, half_lsbs, np.inf)]
    )
    values = values[(values == 0) | (np.abs(values) > 1e-30)]
    expected = [loops.quantize_fraction(Fraction(value), format) for value in values.tolist()]
    assert quantize_values(values, format).tolist() == expected
