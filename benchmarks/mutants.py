"""Enumerates single-edit mutants of a design's emitted RTL and C++."""

import re
from dataclasses import dataclass

from fxflow.fixed_point import Rounding
from fxflow.hardware.kernels.cast import CastKernel

MODES = [mode for mode in Rounding if mode is not Rounding.CEILING]  # the modes of ap_fixed

# An operand of a handshake expression.
HANDSHAKE_OPERAND = (
    r"!?\b\w*(?:valid|ready|"
    r"pipeline_enable|done_q|issue|rst|padding_q|discarding_q|available|last)\w*\b(?![(\[])"
)
# The reset port of an instance. Operand delays, which are all that u_skew and u_products reset,
# hold no control state: their reset only prevents the inference of shift registers.
CONTROL_RESET = r"(?<!u_skew )(?<!u_products )\(\s*\.clk,\s+(\.rst),"


@dataclass(frozen=True)
class Mutant:
    """Replaces `old` by `new` at `offset` in `file`. `instance` is set if only one is affected."""

    target: str
    kind: str
    file: str
    offset: int
    old: str
    new: str
    instance: str | None = None

    def apply_to(self, directory):
        path = directory / self.target / self.file
        text = path.read_text()
        path.write_text(text[: self.offset] + self.new + text[self.offset + len(self.old) :])

    def get_line(self, directory):
        return (directory / self.target / self.file).read_text().count("\n", 0, self.offset) + 1


def enumerate_mutants(directory, schedule):
    return [
        *_enumerate_rtl_mutants(directory, schedule),
        *_enumerate_cpp_mutants(directory, schedule),
    ]


def _make_finder(directory, target):
    def find_mutants(kind, file, pattern, changes, within=".*", instance=None):
        """Yield a mutant per item of `changes(text)`, for each match of `pattern` in `within`."""
        path = directory / target / file
        text = path.read_text() if path.is_file() else ""
        text = re.sub(r"//.*", lambda comment: " " * len(comment[0]), text)
        for region in re.finditer(within, text, re.DOTALL):
            for match in re.compile(pattern).finditer(text, *region.span()):
                for new in changes(match[1]):
                    yield Mutant(target, kind, file, match.start(1), match[1], new, instance)

    return find_mutants


def _enumerate_rtl_mutants(directory, schedule):
    find_mutants, top = _make_finder(directory, "rtl"), "fxflow_top.sv"
    for instance in schedule.instances:
        name, scope = (
            instance.name,
            {"within": rf"#\([^;]*\) u_{instance.name} \(", "instance": instance.name},
        )
        for key, rom in instance.get_roms().items():
            bits = range(rom.width * rom.values.shape[1])

            def flip_each_bit(word, bits=bits):
                return [f"{int(word, 16) ^ 1 << bit:0{len(word)}x}" for bit in bits]

            file = f"fxflow_{name}_{key.lower()}.mem"
            yield from find_mutants(
                _get_table_kind(key), file, r"(\w+)", flip_each_bit, instance=name
            )
        adders = f"fxflow_{name}_adders.sv"
        yield from find_mutants("weight bit", adders, r"\b(x\d+\[\d+\])", lambda _: ["1'b0"])
        yield from find_mutants(
            "shift", top, r"\.(?:RIGHT_SHIFT|[AB]_SHIFT)\((\d+)\)", _list_adjacent_values, **scope
        )
        yield from find_mutants(
            "rounding", top, r'ROUNDING\("(\w+)"', _make_alternatives(Rounding.__members__), **scope
        )
        bound = r"CLIP_(?:LOW|HIGH)\(1\),\s+\.\w+\((?:-64'sd)?(\d+)\)"
        yield from find_mutants("clamp bound", top, bound, _list_adjacent_values, **scope)
        yield from find_mutants(
            "clamp bound", top, r"CLIP_\w+\((1)\)", _make_alternatives("01"), **scope
        )
        yield from find_mutants("sign", top, r"SIGNED\(([01])\)", _make_alternatives("01"), **scope)
    read = r"\.out_ready\((\w+)\)|\.(?:in|a|b)_valid\((\w+_q_valid)\)"
    for pattern in read.split("|", 1):
        yield from find_mutants("handshake", top, pattern, lambda _: ["1'b1"])
    for path in sorted((directory / "rtl").glob("*.sv")):
        if path.name != top:
            for pattern in (
                rf"( (?:&&|\|\|) {HANDSHAKE_OPERAND})",
                rf"({HANDSHAKE_OPERAND} (?:&&|\|\|) )",
            ):
                yield from find_mutants("handshake", path.name, pattern, lambda _: [""])
            yield from find_mutants("handshake", path.name, CONTROL_RESET, lambda _: [".rst(1'b0)"])


def _enumerate_cpp_mutants(directory, schedule):
    find_mutants, instances, types = (
        _make_finder(directory, "hls"),
        "fxflow_stages.h",
        "fxflow_types.h",
    )
    for instance in schedule.instances:
        name = instance.name
        scope = {"within": rf"struct {name}_config .*?\}};", "instance": name}
        for key, rom in instance.get_roms().items():

            def flip_each_bit(literal, rom=rom):
                sign = int(rom.values.min() < 0) << (rom.width - 1)
                flipped = [(int(literal) ^ 1 << bit) % (1 << rom.width) for bit in range(rom.width)]
                return [str((bits ^ sign) - sign) for bits in flipped]

            file = f"weights/{name}_{key.lower()}.h"
            yield from find_mutants(
                _get_table_kind(key), file, r"(-?\d+)", flip_each_bit, r"= \{.*", name
            )
        yield from find_mutants(
            "weight bit", f"weights/{name}_adders.h", r"\] << (\d+)", _list_adjacent_values
        )
        yield from find_mutants(
            "shift",
            instances,
            r" (?:RIGHT_SHIFT|[AB]_SHIFT) = (\d+);",
            _list_adjacent_values,
            **scope,
        )
        bound = r"CLIP_(?:LOW|HIGH) = 1;\s+.* = -?(\d+);"
        for pattern in (bound, bound.replace(r"\s+.*", r"\s+.*\s+.*")):
            yield from find_mutants(
                "clamp bound", instances, pattern, _list_adjacent_values, **scope
            )
        yield from find_mutants(
            "sign", instances, r"WEIGHT_SIGNED = ([01]);", _make_alternatives("01"), **scope
        )
        yield from find_mutants(
            "handshake", instances, r" (?:STEPS|BEATS) = (\d+);", _list_adjacent_values, **scope
        )
        if isinstance(instance, CastKernel):
            scope = {"within": rf"using {name}_t = [^;]*", "instance": name}
            yield from find_mutants(
                "shift", types, r"<\d+, -?(\d+)", _list_adjacent_values, **scope
            )
            yield from find_mutants(
                "rounding", types, r"(AP_\w+),", _make_alternatives(MODES), **scope
            )
            yield from find_mutants(
                "clamp bound", types, r"(AP_SAT\w*)>", lambda _: ["AP_WRAP"], **scope
            )
            yield from find_mutants(
                "sign", types, r"(ap_\w+)<", _make_alternatives(["ap_fixed", "ap_ufixed"]), **scope
            )
    yield from find_mutants(
        "handshake", "kernels/axis_output.h", r"word.last = (.*);", lambda _: ["0"]
    )
    yield from find_mutants(
        "handshake", "kernels/axis_input.h", r"last_seen = (word.last);", lambda _: ["false"]
    )


def _get_table_kind(key):
    return {"WEIGHTS": "weight bit", "SHIFTS": "shift"}.get(key, "bias or table bit")


def _list_adjacent_values(number):
    return [str(int(number) + step) for step in (-1, 1) if int(number) + step >= 0]


def _make_alternatives(choices):
    return lambda old: [str(choice) for choice in choices if choice != old]
