"""Sets up .venv if need be, then opens the demo, opens the window or runs the tests.

    python start.py demo
    python start.py open [STUDY or FILE]
    python start.py test [pytest options]
    python start.py setup [EXTRA ...]

It needs only Python 3.11 or later.
"""

import ctypes.util
import hashlib
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

# Debian's and Ubuntu's packages, each with a library or program that shows it to be there.
QT_LIBRARIES = {
    "libgl1": "GL",
    "libgl1-mesa-dri": "GL",
    "libegl1": "EGL",
    "libglib2.0-0": "glib-2.0",
    "libdbus-1-3": "dbus-1",
    "libfontconfig1": "fontconfig",
    "libxkbcommon-x11-0": "xkbcommon-x11",
    "libxcb-cursor0": "xcb-cursor",
    "libxcb-icccm4": "xcb-icccm",
    "libxcb-keysyms1": "xcb-keysyms",
    "libxcb-shape0": "xcb-shape",
    "libxcb-xinerama0": "xcb-xinerama",
}
# The release of PyTorch that the tests are run with. It has no wheel for macOS before 14.
TESTED = ["torch==2.13.0; sys_platform != 'darwin'"]
TEST_PROGRAMS = {"xvfb": "Xvfb", "xauth": "xauth"}


def run(*command):
    if status := subprocess.call([str(word) for word in command]):
        sys.exit(status)


def provide_system_packages(testing):
    """Install what Qt and Xvfb need on Linux, or say how to."""
    if sys.platform != "linux":
        return
    missing = [name for name, lib in QT_LIBRARIES.items() if not ctypes.util.find_library(lib)]
    missing += [
        name for name, program in TEST_PROGRAMS.items() if testing and not shutil.which(program)
    ]
    if not missing:
        return
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        sys.exit(
            "Some system libraries are missing. On Debian or Ubuntu, run this and start again:\n"
            f"sudo apt-get update && sudo apt-get install -y {' '.join(missing)}"
        )
    run("apt-get", "update", "-qq")
    run("apt-get", "install", "-y", "-qq", *missing)


def provide_venv(extras):
    """Install the project into .venv, unless these extras of this very version are there."""
    marks = VENV / "octclf-extras"
    version = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)).hexdigest()[:12]
    if all((marks / f"{extra}-{version}").exists() for extra in extras):
        return
    print("Setting up .venv. This takes a few minutes, once.", flush=True)
    if not PYTHON.exists():
        venv.create(VENV, with_pip=True)
    project = f"{ROOT}[{','.join(extras)}]"
    run(
        PYTHON,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--editable",
        project,
        *TESTED * ("deep" in extras),
    )
    run(PYTHON, "-m", "napari_octclf", "warm-up")
    marks.mkdir(exist_ok=True)
    for extra in extras:
        (marks / f"{extra}-{version}").touch()


def main(command="open", *arguments):
    if sys.version_info < (3, 11):  # noqa: UP036 - this is the check that makes it true
        sys.exit("napari-octclf needs Python 3.11 or later. Get it from python.org.")
    if command not in ("demo", "open", "test", "setup"):
        sys.exit(__doc__)
    extras = {"test": ["deep", "test"], "setup": list(arguments)}.get(command, [])
    provide_system_packages(testing="test" in extras)
    provide_venv(["pyqt6", *extras])
    if command == "test":
        os.chdir(ROOT)
        # Each worker keeps to neighbouring tests, which share fixtures and compiled kernels.
        workers = ("--numprocesses=auto", "--maxprocesses=4", "--dist=worksteal")
        run(PYTHON, "-m", "pytest", *workers, *arguments)
    elif command != "setup":
        run(PYTHON, "-m", "napari_octclf", *["demo"] * (command == "demo"), *arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
