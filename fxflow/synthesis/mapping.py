"""Yosys's results for a directory of RTL, cached by the sources, the script and the version."""

import gzip
import json
import tempfile
from dataclasses import asdict
from pathlib import Path

from fxflow import tools
from fxflow.support.files import write_file
from fxflow.targets.families import Family
from fxflow.tools.yosys import (
    NETLIST_FILE,
    MappingResult,
    build_script,
    list_source_files,
    synthesize_rtl,
)
from fxflow.verification.build_cache import BuildCache

MAPPING_CACHE = BuildCache("mappings", max_entries=128)


def map_rtl(
    rtl_directory: Path, top: str, family: Family, netlist_directory: Path | None = None
) -> MappingResult:
    """Return the result of `synthesize_rtl`, and write any netlist to `netlist_directory`."""

    def build_entry(entry: Path) -> None:
        with tempfile.TemporaryDirectory(prefix="fxflow-") as work_directory:
            result = synthesize_rtl(rtl_directory, top, family, Path(work_directory))
            if family.nextpnr_architecture:
                netlist = Path(work_directory, NETLIST_FILE).read_bytes()
                write_file(entry / "netlist.gz", gzip.compress(netlist, compresslevel=1))
        write_file(entry / "result.json", json.dumps(asdict(result)))

    sources = [(path.name, path.read_bytes()) for path in list_source_files(rtl_directory)]
    key = [tools.get_version("yosys"), build_script(top, family), family.cells, sources]
    entry = MAPPING_CACHE.ensure_build(key, build_entry)
    if netlist_directory:
        netlist = gzip.decompress((entry / "netlist.gz").read_bytes())
        write_file(netlist_directory / NETLIST_FILE, netlist)
    return MappingResult(**json.loads((entry / "result.json").read_text("utf-8")))
