import re
from importlib.resources import files

import pytest

from fxflow import tools
from fxflow.codegen.rendering import get_template_environment
from fxflow.codegen.rtl import copy_kernels
from fxflow.hardware.adder_graph.compressor_tree import COUNTERS
from fxflow.targets.families import FAMILIES


@pytest.mark.parametrize("family", ["xc7", "ecp5"])
def test_submodules_refer_to_no_generate_label_of_a_parent(family):
    """After inlining, Verilator may resolve such a reference in the parent's block."""
    for path in (files("fxflow.rtl_sim") / "kernels").iterdir():
        sources = copy_kernels({path.stem.removeprefix("fx_")}, "fx", FAMILIES[family])
        labels = set(re.findall(r": (g_\w+)", sources.pop(path.name)))
        for name, text in sources.items():
            assert not labels & set(re.findall(r"\b(g_\w+)\[[^;]*?\]\.", text)), (path.name, name)


@pytest.mark.parametrize("options", ["", "-nosynthesis"])
def test_counter_macros_count_in_synthesis_and_in_simulation(options, tmp_path):
    macros = get_template_environment("fxflow.rtl_sim").get_template("counters.sv.j2").render()
    checks = []
    for ones, twos, _ in COUNTERS[:-1]:
        bits = [f"~x[{index}]" for index in range(ones + twos)]
        total = " + ".join(f"4'({{{bit}}})" for bit in bits + bits[ones:])
        checks.append(f"4'({{`FX_COUNT{ones}{twos}({', '.join(bits)})}}) == {total}")
    body = f"assign ok = {' && '.join(checks)};"
    (tmp_path / "top.sv").write_text(
        f"{macros}\nmodule top(input [4:0] x, output ok);{body}endmodule"
    )
    script = f"read_verilog -sv {options} top.sv; sat -verify -prove ok 1"
    assert tools.run_program("yosys", ["-p", script], cwd=tmp_path, check=False).returncode == 0
