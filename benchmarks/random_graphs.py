"""Random graphs, formats and foldings: onnxruntime ≈ emulator = C++ = RTL, by all of `verify`.

    python -m benchmarks.random_graphs [--seeds 0 300] [--log FILE] [--jobs N] [--quick]

With --log, each seed's outcome is appended to FILE, and a later run skips the seeds that passed.
The designs of seeds that fail are kept. --quick runs lint, `csim` and `cosim` in place of `verify`.
"""

import argparse
import json
import shutil
import sys
import tempfile
import traceback
from functools import partial
from pathlib import Path

from benchmarks.common import publish_table
from fxflow.support.errors import CheckFailed, InputError
from fxflow.support.parallel import iterate_completed
from tests.random_graphs import (
    find_float_mismatch,
    find_hardware_mismatch,
    make_extended_case,
    make_random_case,
    make_recurrent_case,
)

FULL_RUN_SEEDS = 300
# The seeds cycle through these. Their count is coprime to the period of `Case.design`.
CASE_GENERATORS = (make_random_case, make_recurrent_case, make_extended_case) * 2 + (
    make_extended_case,
)


def check_seed(seed: int, quick: bool = False) -> dict:
    try:
        return check_case(seed, quick)
    except Exception:  # a crash fails its seed, and must not end a run of an hour
        return {"seed": seed, "layers": 0, "operations": 0, "mismatch": traceback.format_exc()}


def check_case(seed: int, quick: bool) -> dict:
    case = CASE_GENERATORS[seed % len(CASE_GENERATORS)](seed)
    directory = tempfile.mkdtemp(prefix=f"fxflow-seed{seed}-")
    try:
        mismatch = find_float_mismatch(case) or find_hardware_mismatch(case, directory, quick)
    except (CheckFailed, InputError) as error:
        mismatch = str(error)
    if mismatch:
        mismatch += f"\nThe design is in {directory}"
    else:
        shutil.rmtree(directory)
    layers, operations = len(case.design.model.nodes) - 1, len(case.design.netlist.operations)
    return {"seed": seed, "layers": layers, "operations": operations, "mismatch": mismatch}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--seeds", type=int, nargs=2, default=(0, FULL_RUN_SEEDS), metavar=("FROM", "TO")
    )
    parser.add_argument("--log", type=Path)
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    seeds, log = range(*options.seeds), options.log
    logged = map(json.loads, log.read_text().splitlines()) if log and log.exists() else ()
    outcomes = {o["seed"]: o for o in logged if o["seed"] in seeds}

    pending = [seed for seed in seeds if seed not in outcomes or outcomes[seed]["mismatch"]]
    for _, outcome in iterate_completed(
        partial(check_seed, quick=options.quick), pending, jobs=options.jobs
    ):
        outcomes[outcome["seed"]] = outcome
        print(f"seed {outcome['seed']}: {outcome['mismatch'] or 'passed'}", flush=True)
        if log:
            with log.open("a") as file:
                file.write(json.dumps(outcome) + "\n")

    failed = sum(bool(outcome["mismatch"]) for outcome in outcomes.values())
    totals = [sum(o[key] for o in outcomes.values()) for key in ("layers", "operations")]
    if len(seeds) >= FULL_RUN_SEEDS:
        checks = "lint, `csim` or `cosim`" if options.quick else "`verify`"
        headings = ["Graphs", "Layers", "Operations", f"Failing {checks}"]
        publish_table("random graphs", headings, [[len(seeds), *totals, failed]])
    print(f"{len(seeds) - failed} of {len(seeds)} graphs passed")
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
