"""`verify` and `synth` against those of release 0.1.0, in one run. It needs the git history.

    python -m benchmarks.release

Each version quantizes and schedules the model itself, and no build of a design is reused. A first
`verify` is not timed, since it also compiles the runtimes and headers that all designs share.
"""

import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path
from unittest.mock import patch

from benchmarks import zoo
from benchmarks.commands import (
    BUDGET,
    clear_build_cache,
    measure_command,
    save_samples,
    use_private_cache,
)
from benchmarks.common import publish_table

RELEASE_COMMIT = "80fc3c6"
MODELS = ["mnist8_cntk", "kws_dscnn"]
COMMANDS = ["verify", "synth"]
ROUND_COUNT = 2


def install_release(directory: Path) -> Path:
    """Return a directory with the release's package, which uses this environment's libraries."""
    archive = directory / "release.tar.gz"
    subprocess.run(["git", "archive", "-o", archive, RELEASE_COMMIT], check=True)
    options = ["--quiet", "--no-deps", "--target", directory / "release"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, archive], check=True)
    return directory / "release"


def prepare_design(name: str, directory: Path) -> Path:
    model, design = zoo.get_model(name), Path(tempfile.mkdtemp(dir=directory))
    data = save_samples(model, directory)
    measure_command("quantize", model.path, data=data, **model.options, out=design)
    for command in ("emit-rtl", "emit-hls"):
        measure_command(command, design, budget=BUDGET)
    measure_command("verify", design)
    return design


def time_versions(name: str, directory: Path, environments: list[dict[str, str]]) -> list[list]:
    """Return the rows of model `name`. The versions alternate, since a machine's speed drifts."""
    designs = [
        patch.dict("os.environ", variables)(prepare_design)(name, directory)
        for variables in environments
    ]
    rows = []
    for command in COMMANDS:
        seconds: list[list[float]] = [[] for _ in designs]
        for _, index in product(range(ROUND_COUNT), range(len(designs))):
            clear_build_cache()
            with patch.dict("os.environ", environments[index]):
                seconds[index].append(measure_command(command, designs[index]).seconds)
        old, new = map(min, seconds)
        rows.append([f"`{command}`", f"`{name}`", f"{old:.1f}", f"{new:.1f}", f"{new / old:.0%}"])
    return rows


def main() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        use_private_cache(directory)
        # PYTHONSAFEPATH keeps the checkout, which is the working directory, off the import path.
        environment = {"PYTHONPATH": str(install_release(directory)), "PYTHONSAFEPATH": "1"}
        for name in MODELS:
            rows += time_versions(name, directory, [environment, {}])
    publish_table("release", ["Command", "Model", "0.1.0, s", "Now, s", "Ratio"], sorted(rows))


if __name__ == "__main__":
    main()
