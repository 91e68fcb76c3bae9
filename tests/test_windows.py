"""What differs on Windows. installer/wine.sh runs these with Windows' rules for open files."""

import ctypes
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import tifffile

from napari_octclf.core.errors import OctclfError
from napari_octclf.core.files import writing_folder
from napari_octclf.study.study import Study

SAMPLES = Path(__file__).parent.parent / "sample_data"
only_windows = pytest.mark.skipif(os.name != "nt", reason="only Windows has this rule")


def test_piped_output_is_utf_8_whatever_the_code_page(tmp_path):
    name = "Łódź – 5 µm.tif"
    done = subprocess.run(
        [sys.executable, "-m", "napari_octclf", "info", tmp_path / name],
        capture_output=True,
        env={**os.environ, "PYTHONIOENCODING": "cp1252"},
    )
    assert name in done.stderr.decode("utf-8")


@only_windows
def test_an_output_that_is_held_open_is_named_and_its_set_stays_whole(tmp_path):
    def write(text):
        with writing_folder(tmp_path / "out", "maps", tmp_path / "scan.tif") as draft:
            for name in "abc":
                (draft / f"{name}.csv").write_text(text)

    write("old")
    with (tmp_path / "out/b.csv").open(), pytest.raises(OctclfError, match=r"b\.csv.*close it"):
        write("new")
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["old"] * 3


LOADING_IN_A_JOB = """
import ctypes, sys, threading, numpy, napari_octclf
sys.setswitchinterval(0.0001)
ask_for_the_loader_lock_with_the_gil = ctypes.PyDLL("kernel32").LoadLibraryW
job = threading.Thread(target=__import__, args=["matplotlib.ft2font"])
job.start()
while job.is_alive():
    ask_for_the_loader_lock_with_the_gil("winmm")
print("matplotlib.ft2font" in sys.modules)
"""


@only_windows
def test_a_library_that_loads_in_a_job_does_not_freeze_the_program():
    done = subprocess.run([sys.executable, "-c", LOADING_IN_A_JOB], capture_output=True, timeout=60)
    assert done.stdout.strip() == b"True"


@only_windows
def test_importing_the_package_lifts_the_limit_on_paths():
    # The second word of a process's basic information is the address of its environment block.
    basics = (ctypes.c_void_p * 6)()
    ctypes.windll.ntdll.NtQueryInformationProcess(
        ctypes.c_void_p(-1), 0, basics, ctypes.sizeof(basics), None
    )
    assert ctypes.string_at(basics[1], 4)[3] >> 7 == 1


@pytest.fixture
def tray(tmp_path):
    """A manifest with one scan and its slide, far down a path with spaces and accents."""
    folder = tmp_path.joinpath(*["Études de Łódź, année 2"] * 11)
    folder.mkdir(parents=True)
    shutil.copy(SAMPLES / "scans/SIM-01_simulated.ome.tif", folder / "scan é.tif")
    shutil.copy(SAMPLES / "slides/SIM-01_simulated_HE.ome.tif", folder / "slide é.tif")
    rows = "patient,scan,slide,label\nZoë,scan é.tif,slide é.tif,Healthy\n"
    (folder / "manifest.csv").write_text(rows, encoding="utf-8")
    return folder


def test_a_study_and_its_outputs_may_lie_beyond_260_characters(tray, octclf):
    assert len(str(tray)) > 260
    octclf("import", tray / "study", tray / "manifest.csv")
    with Study(tray / "study") as study:
        (scan,) = study.state.scans.values()
        assert study.locate(scan.source) == tray / "scan é.tif"
    assert "Zoë" in octclf("list", tray / "study").out
    octclf("convert", tray / "scan é.tif", "--out", tray / "copy.ome.zarr")
    octclf("maps", tray / "copy.ome.zarr", "--out", tray / "maps")
    assert tifffile.imread(tray / "maps/tissue.tif").shape == (96, 96)


@contextmanager
def held(path):
    """Hold a file as Excel or a scanner's program may: nobody else can open it."""
    import _winapi

    handle = _winapi.CreateFile(str(path), _winapi.GENERIC_READ, 0, 0, _winapi.OPEN_EXISTING, 0, 0)
    try:
        yield
    finally:
        _winapi.CloseHandle(handle)


@only_windows
@pytest.mark.parametrize("name", ["manifest.csv", "scan é.tif", "slide é.tif", "s/study.sqlite"])
def test_an_input_that_is_held_open_is_named_and_works_once_it_is_closed(tray, octclf, name):
    Study.create(tray / "s").close()
    command = ("import", tray / "s", tray / "manifest.csv")
    with held(tray / name), pytest.raises(SystemExit, match=f"{Path(name).name}.*program"):
        octclf(*command)
    octclf(*command)
    with Study(tray / "s") as study:
        assert (len(study.state.scans), len(study.state.slides)) == (1, 1)


@only_windows
def test_a_cached_array_or_a_backup_that_is_held_open_stops_no_work(tiny_study, octclf, tmp_path):
    features = ("features", tiny_study.folder, "--method", "haralick-2d", "--out")
    octclf(*features, tmp_path / "before.csv")
    kept = [*tiny_study.folder.glob("cache/**/*.*"), *tiny_study.folder.glob("backups/*")]
    assert kept
    with ExitStack() as stack:
        for path in kept:
            stack.enter_context(held(path))
        octclf(*features, tmp_path / "after.csv")
        octclf("cases", tiny_study.folder, "--patient", "SIM-01", "--site", "Leeds")
    assert (tmp_path / "after.csv").read_bytes() == (tmp_path / "before.csv").read_bytes()


@only_windows
def test_a_closed_study_holds_no_file(tray, octclf):
    octclf("import", tray / "study", tray / "manifest.csv")
    octclf("features", tray / "study", "--method", "haralick-2d", "--out", tray / "table.csv")
    for path in tray.rglob("*.*"):
        path.replace(path)
    shutil.rmtree(tray / "study")
    assert not (tray / "study").exists()
