"""Commands that open the window, and that make simulated studies."""

import gc
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Annotated, Literal

from cyclopts import Parameter

from napari_octclf.cli.options import print_notes, progress_bar
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.progress import Progress


def open_window(path: Path | None = None, /) -> None:
    """Open the window, on a study or a scan if one is named."""
    load_window().launch(path)


def load_window() -> ModuleType:
    """Import the module that opens the window."""
    # Starting makes no garbage to speak of. The window turns collection on again.
    gc.disable()
    return import_module("napari_octclf.gui.host")


CohortName = Literal[
    "demo", "lesions", "diagnoses", "tiny", "sample", "paper", "scattering", "fibres", "fibres-3d"
]


def demo(
    *,
    out: Path | None = None,
    window: bool = True,
    paper: Annotated[bool, Parameter(negative="")] = False,
) -> None:
    """Make the simulated study, once, and open it.

    Parameters
    ----------
    out
        The study's folder. By default, one among your user data.
    window
        Whether to open the window.
    paper
        Make 38 patients with 288 regions, as many as the multilayer descriptor's paper had.
    """
    from napari_octclf.simulation.cohort import DEMO_COHORT, PAPER_COHORT
    from napari_octclf.simulation.demo import demo_folder, is_made, make_demo

    folder = (out or (demo_folder("Simulated 38 patients") if paper else demo_folder())).resolve()
    make = partial(make_demo, folder, cohort=PAPER_COHORT if paper else DEMO_COHORT)
    if window and not is_made(folder):
        _open_while_making(folder, make, ["--paper"] * paper)
        return
    with progress_bar() as progress:
        make(progress)
    print_notes([f"The simulated study is in {folder}"])
    if window:
        open_window(folder)


def _open_while_making(folder: Path, make: Callable[..., Path], options: list[str]) -> None:
    """Loading and compiling hold the interpreter, so another process simulates meanwhile."""
    import psutil

    from napari_octclf.core.files import write_errors
    from napari_octclf.simulation.demo import is_made

    with write_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-m", "napari_octclf", "demo", "--no-window", f"--out={folder}"]
    # Idle BLAS threads spin, on the core that the window needs.
    settings = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    with subprocess.Popen([*command, *options], env=settings) as making:
        with suppress(psutil.Error):
            psutil.Process(making.pid).nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", 15))

        def made(progress: Progress, whole: bool) -> Path:
            while making.poll() is None and not is_made(folder, whole):
                if progress.stop.wait(0.02):
                    making.terminate()
            progress.check()
            # It returns at once, unless the other process failed. The window then learns why.
            return make(progress, whole=whole)

        try:
            load_window().launch(make=made)
        finally:
            making.terminate()


def warm_up() -> None:
    """Compile now what opening and painting a first scan would wait for. Installers run this."""
    from napari_octclf.workflows.warming import compile_kernels

    compile_kernels()
    print_notes(["octclf is ready for its first scan."])


def simulate(*, out: Path, cohort: CohortName = "sample", seed: int = 0) -> None:
    """Write simulated scans with a manifest to import, and the truth about them.

    Parameters
    ----------
    out
        A new or empty folder.
    cohort
        lesions has small outlined lesions, and diagnoses the same patients without outlines;
        paper has 38 patients and 288 regions; scattering has benign and malignant tissue;
        fibres are SHG stacks, and those of fibres-3d differ only in depth.
    seed
        Each seed gives other patients.
    """
    from napari_octclf.simulation.cohort import COHORTS, write_cohort
    from napari_octclf.simulation.fibres import ALIKE_IN_SECTION, write_fibre_cohort

    if seed < 0:
        raise OctclfError(f"--seed {seed} is negative. Give 0 or more.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise OctclfError(f"{out} is not an empty folder. Choose a new one.")
    with progress_bar() as progress:
        if cohort == "fibres":
            manifest = write_fibre_cohort(out, seed=seed, progress=progress)
        elif cohort == "fibres-3d":
            manifest = write_fibre_cohort(
                out, classes=ALIKE_IN_SECTION, patients=8, seed=seed, progress=progress
            )
        else:
            manifest = write_cohort(out, COHORTS[cohort], seed, progress)
    print(manifest)


COMMANDS = (demo, simulate, warm_up)
