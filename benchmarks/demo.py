"""How long the demo takes to make, and how well it validates. Run: python -m benchmarks.demo"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measure import show


def octclf(*arguments, **environment):
    command = [sys.executable, "-m", "napari_octclf", *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, check=True, capture_output=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        demo, start = Path(folder) / "demo", time.perf_counter()
        octclf("demo", "--out", demo, "--no-window", NUMBA_CACHE_DIR=str(Path(folder) / "kernels"))
        show("Making the demo, with start-up and compiling", f"{time.perf_counter() - start:.1f} s")
        for method in ("haralick-3d", "ctsw"):
            figures = json.loads(octclf("validate", demo, "--method", method, "--json").stdout)
            show(
                f"Four-class accuracy on the simulated demo, {method}", f"{figures['accuracy']:.2f}"
            )
