"""Kills the program at 200 random moments during edits, imports and training."""

import tempfile
from pathlib import Path

from benchmarks.measure import show
from tests.study.killing import kill_repeatedly

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        confirmed = kill_repeatedly(Path(folder) / "study", times=200)
    show("Confirmed steps, all found whole after each of 200 kills", f"{confirmed}")
