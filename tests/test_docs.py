"""The manual against the product: its examples run, and what it names exists."""

import ast
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from shapely import box

from napari_octclf import __version__
from napari_octclf.classifiers.registry import CLASSIFIERS
from napari_octclf.cli.app import app
from napari_octclf.features.registry import EXTRACTORS
from napari_octclf.io.writers import write_scan
from napari_octclf.methods.presets import PRESETS
from napari_octclf.simulation import cohort
from napari_octclf.simulation.raw import Spectrometer, simulate_tiles
from napari_octclf.simulation.scanning import Scanner
from napari_octclf.study.study import Study
from napari_octclf.workflows import readers, watch
from tests.study.test_placement import draw
from tests.test_layout import PACKAGE
from tests.workflows.test_modalities import add_pair

ROOT = Path(__file__).parent.parent
DOCS, BENCHMARKS = ROOT / "docs", ROOT / "benchmarks"
PAGES = {
    path: path.read_text(encoding="utf-8") for path in [*ROOT.glob("*.md"), *DOCS.rglob("*.md")]
}
FENCED = re.compile(r"```(\w*)\n(.*?)```", re.DOTALL)
CLOSE_THE_WINDOW = """
from napari.qt import get_qapp
from qtpy.QtCore import QTimer
from napari_octclf.cli.app import main

def close_once_open():
    for window in app.topLevelWidgets():
        if window.isVisible() and "study" in window.windowTitle():
            print(*(word for word in window.windowTitle().split() if word.isalpha()))
            timer.stop()
            app.exit()

app = get_qapp()
timer = QTimer()
timer.timeout.connect(close_once_open)
timer.start(100)
main()
"""


def blocks(language, page=None):
    texts = [PAGES[DOCS / page]] if page else PAGES.values()
    return [code for text in texts for kind, code in FENCED.findall(text) if kind == language]


def prose(text):
    return " ".join(FENCED.sub("", text).split())


def quoted(pattern):
    """Yield the page and the text of each piece of inline code that matches."""
    for page, text in PAGES.items():
        for code in re.findall(r"`([^`]+)`", prose(text)):
            if re.match(pattern, code):
                yield page, code


def shell_lines():
    lines = "\n".join(blocks("sh")).replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def options_of(command):
    arguments = app[command].assemble_argument_collection()
    return {"--help", *(flag for each in arguments for flag in each.names)}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A copy of the sample data to work in."""
    monkeypatch.chdir(shutil.copytree(ROOT / "sample_data", tmp_path / "sample_data"))
    return Path.cwd()


@pytest.fixture
def own_files(folder):
    """The files that stand for the reader's own."""
    shutil.copy("scans/SIM-18_simulated.ome.tif", "scan.tif")
    shutil.copy("slides/SIM-18_simulated_HE.ome.tif", "slide.tif")
    Path("inbox/P1").mkdir(parents=True)
    shutil.copy("scan.tif", "inbox/P1")
    # Each slide takes most of a second to align, so only the first patient keeps one.
    header, first, *others = Path("manifest.csv").read_text().splitlines(keepends=True)
    Path("manifest.csv").write_text(header + first + re.sub(r"slides/[^,]*", "", "".join(others)))
    Path("points.csv").write_text("x,y\n100,120\n")
    Spectrometer().spectra(np.linspace(300, 900, 64)).astype("<u2").tofile("spectra.bin")
    tiles = simulate_tiles("HGS", 0, Scanner((64, 72, 48), 35, 18, averages=1), [(0, 0), (0, 1)])
    for name, tile in zip(("left", "right"), tiles, strict=True):
        write_scan(folder / f"{name}.ome.tif", tile.scan)
    with Study.create(folder / "with-shg") as study:
        for number in range(4):
            add_pair(study, number, ill=number < 2)


@pytest.fixture
def person(monkeypatch):
    """Does what the examples leave to a person: reads the coded copy, and stops the watch."""
    look, merge = watch.FolderWatch.look, readers.merge_copy

    def look_then_stop(*arguments):
        for arrival in look(*arguments):
            yield arrival
            signal.raise_signal(signal.SIGINT)

    def read_then_merge(*arguments):
        with Study(Path("copy")) as copy:
            draw(copy, "HGS", box(20, 20, 40, 40), "Second", min(copy.state.scans))
        return merge(*arguments)

    monkeypatch.setattr(watch.FolderWatch, "look", look_then_stop)
    monkeypatch.setattr(watch, "_FILE_STILL_S", 0)
    monkeypatch.setattr(readers, "merge_copy", read_then_merge)


def test_every_command_in_an_example_runs_and_writes_what_it_names(
    own_files, person, octclf, monkeypatch
):
    # The whole demo is made in simulation/test_demo.py.
    monkeypatch.setattr(cohort, "DEMO_COHORT", cohort.TINY_COHORT)
    for program, *words in shell_lines():
        if program == "octclf" and words[0] in app:
            printed = octclf(*words)
            outputs = [words[at + 1] for at, word in enumerate(words) if word == "--out"]
            assert all(Path(name).exists() for name in outputs), words
            assert outputs or printed.out or printed.err, words


def test_the_example_that_names_a_study_opens_the_window_on_it(tmp_path):
    (words,) = [line[1:] for line in shell_lines() if line[0] == "octclf" and line[1] not in app]
    Study.create(tmp_path / words[0]).close()
    done = subprocess.run(
        [sys.executable, "-c", CLOSE_THE_WINDOW, *words],
        cwd=tmp_path,
        env={**os.environ, "XDG_CONFIG_HOME": str(tmp_path / "settings")},
        capture_output=True,
        timeout=300,
    )
    assert (done.returncode, done.stdout.split()) == (0, [b"octclf", b"study"]), done.stderr


def test_the_example_manifest_imports(folder, octclf):
    (manifest,) = blocks("csv")
    Path("example.csv").write_text(manifest)
    octclf("import", "study", "example.csv")
    with Study(folder / "study") as study:
        assert [patient.name for patient in study.state.patients.values()] == ["007", "012"]
        assert len(study.state.slides) == 1


def test_the_python_examples_give_what_they_say(monkeypatch, tmp_path):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    names = {"__name__": "example"}
    # The extension's code is run from its package, in test_extensions.py.
    for code in set(blocks("python")) - set(blocks("python", "adding-a-method.md")):
        exec(code, names)
    assert names["result"].figures.auc > 0.9
    assert names["prediction"].areas.label[0] == "Cancer"
    assert np.array_equal(names["again"].truth, names["specimen"].truth)


def test_every_command_has_an_example_and_every_option_exists():
    commands = [name for name in app if not name.startswith("-")]
    assert not set(commands) - {words[1] for words in shell_lines() if words[0] == "octclf"}
    options = {name: options_of(name) for name in commands}
    known = set().union(*options.values())
    benchmarks = "".join(path.read_text(encoding="utf-8") for path in BENCHMARKS.glob("*.py"))
    known |= set(re.findall(r"--[a-z-]+", benchmarks))
    for page, code in quoted("--|octclf "):
        command = code.split()[1] if code.startswith("octclf ") else "ANY"
        assert command.isupper() or command in options or command in known, (page.name, code)
        assert set(re.findall(r"--[a-z-]+", code)) <= options.get(command, known), (page.name, code)


def test_the_commands_for_the_papers_figures_are_written_correctly():
    table = PAGES[DOCS / "papers.md"].partition("## Each figure and table")[2]
    for code in re.findall(r"`([^`]+)`", table):
        command, *words = shlex.split(code)
        assert command in app, code
        assert {word for word in words if word.startswith("--")} <= options_of(command), code
        methods = {name for flag, name in pairwise(words) if flag == "--method"}
        assert methods <= set(PRESETS), code


def test_every_setting_method_script_and_benchmark_exists():
    kinds = {"extractor": EXTRACTORS, "classifier": CLASSIFIERS}
    for page, code in quoted(r"(extractor|classifier)\."):
        part, field = code.split("=")[0].split(".")
        assert any(field in kind.model_fields for kind in kinds[part]) or field == "name", page
    methods = "".join(text for page, text in PAGES.items() if page.is_relative_to(DOCS))
    assert not [name for name in PRESETS if f"`{name}`" not in methods]
    for page, text in PAGES.items():
        for name in re.findall(r"benchmarks\.([a-z_]+)", text):
            assert (BENCHMARKS / f"{name}.py").exists(), (page.name, name)
    for words in shell_lines():
        script = words[words[0] == "python"]
        assert script in ("octclf", "-m") or (ROOT / script).exists(), words


def test_every_control_that_is_named_in_bold_is_in_the_window():
    texts = {
        node.value.replace("&&", "&").strip("◂▸ ")
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    }
    # These use bold for other things.
    others = ("about", "install", "architecture", "validation", "performance", "learning")
    missing = [
        (page.name, name)
        for page, text in PAGES.items()
        if page.is_relative_to(DOCS) and page.stem not in others
        for name in re.findall(r"\*\*(.+?)\*\*", prose(text))
        if not any(text.startswith(name) for text in texts)
    ]
    assert not missing


def test_every_link_leads_somewhere_and_every_page_and_picture_is_reached():
    reached = set()
    for page, text in PAGES.items():
        for name, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / name).resolve() if name else page
            assert target.exists(), f"{page.name} links to {name}"
            # Only docs/ is in the wheel.
            assert target.is_relative_to(DOCS) or page.parent == ROOT, (page.name, name)
            headings = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.MULTILINE)
            anchors = [re.sub(r"[^\w\- ]", "", h.lower()).replace(" ", "-") for h in headings]
            assert not heading or heading in anchors, f"{page.name} links to {name}#{heading}"
            reached.add(target)
    assert set(DOCS.rglob("*.*")) - reached == {DOCS / "about.md"}


def test_the_changelog_and_the_citation_have_this_version():
    assert re.search(r"^## (.*)", PAGES[ROOT / "CHANGELOG.md"], re.MULTILINE)[1] == __version__
    assert f"\nversion: {__version__}\n" in (ROOT / "CITATION.cff").read_text(encoding="utf-8")
