"""Make the pictures in docs/images from the real window and the simulated demo.

    xvfb-run -a -s "-screen 0 1920x1080x24" python scripts/screenshots.py [DEMO]

DEMO is a folder from ``octclf demo --out``, which is copied. Without it a demo is made.
The pictures of what each method sees are drawn from the same study.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from qtpy.QtCore import QPointF, Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication, QDialog, QPushButton, QTextBrowser

from napari_octclf.features.textons import responses
from napari_octclf.gui import dialogs
from napari_octclf.gui.host import open_window
from napari_octclf.gui.study import opening
from napari_octclf.io.scans import read_scan
from napari_octclf.io.writers import write_scan
from napari_octclf.methods import presets
from napari_octclf.simulation.demo import make_demo
from napari_octclf.simulation.fibres import OVARIAN, simulate_stack

IMAGES = Path(__file__).resolve().parent.parent / "docs" / "images"


def shrink(path, colours=128):
    with Image.open(path) as picture:
        small = picture.convert("RGB").quantize(colours, Image.Quantize.MAXCOVERAGE, kmeans=2)
    small.save(path, optimize=True)
    print(path, flush=True)


def draw(name, panels, height=2.45, bar=None, **style):
    """Save some titled pictures side by side. ``bar`` is the unit of the last one's colours."""
    figure = Figure((7.6, height), dpi=100, layout="constrained")
    all_axes = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, (title, picture) in zip(all_axes, panels.items(), strict=True):
        last = axes is all_axes[-1]
        shown = axes.imshow(picture, **(style if last and style else {"cmap": "gray"}))
        axes.set_title(title, size=10)
        axes.set_axis_off()
    if bar:
        figure.colorbar(shown, label=bar)
    figure.supxlabel("Simulated", size=8, x=0.99, ha="right")
    figure.savefig(IMAGES / f"{name}.png")
    shrink(IMAGES / f"{name}.png", 96)


def draw_methods(prepared):
    """Show what the papers' methods see of one scan with lesions, and of collagen."""
    top, composite = prepared.enface(prepared.depth_px(50)), prepared.composite()
    colours = ("Brightness", "Depth of fading", "Spread")
    channels = {title: composite[..., index] for index, title in enumerate(colours)}
    draw("multilayer", {**channels, "The composite": composite})
    scattering = {"The scan from above": top, "How fast light fades": prepared.attenuation()}
    draw("scattering", scattering, 2.8, "mm⁻¹", vmin=0, vmax=8)
    draw("bscan-texture", {"A B-scan through a lesion": prepared.bscan(80)[:72]}, 2.5)
    depths = (50, 150, 300, 450)
    draw("networks", {f"{um} µm down": prepared.enface(prepared.depth_px(um)) for um in depths})
    fibres = np.asarray(simulate_stack(OVARIAN[0], seed=1).data, np.float32)[..., 8:9]
    found = responses(fibres, tuple(map(np.arange, fibres.shape)), 2)[..., 0]
    filtered = {"Fine edges": found[0], "Fine bars": found[1], "Coarse bars": found[5]}
    draw("textons", {"Collagen in SHG": fibres[..., 0], **filtered})


class Photographer:
    def __init__(self, folder):
        self.viewer, self.workspace = open_window(folder)
        self.session = self.workspace.session
        self.window = self.workspace.window()
        self.viewer.theme = "dark"
        self.window.showNormal()
        self.window.resize(1366, 768)
        self.settle()

    def settle(self):
        """Wait until no job has run for a second."""
        quiet_since = time.monotonic()
        while time.monotonic() < quiet_since + 1:
            QTest.qWait(20)
            if any(job.key != "refresh" for job in self.session.jobs.running):
                quiet_since = time.monotonic()

    def go(self, patient, step):
        state = self.session.state
        scan = next(s for s in state.scans.values() if state.patient_of(s).name == patient)
        self.workspace.pictures.go_to(scan.id)
        self.session.step.set(step)
        self.settle()

    def press(self, text):
        buttons = self.workspace.findChildren(QPushButton)
        button = next(b for b in buttons if b.isVisible() and b.text().startswith(text))
        QTest.mouseClick(button, Qt.MouseButton.LeftButton)
        self.settle()

    def paint(self, *points):
        pane = self.workspace.pictures.enface
        first, *others = (pane.to_screen.map(QPointF(*point)).toPoint() for point in points)
        QTest.mousePress(pane.glass, Qt.MouseButton.LeftButton, pos=first)
        for point in others:
            QTest.mouseMove(pane.glass, point)
        QTest.mouseRelease(pane.glass, Qt.MouseButton.LeftButton, pos=others[-1])
        self.settle()

    def save(self, name, widget=None):
        QApplication.processEvents()
        path = IMAGES / f"{name}.png"
        (widget or self.window).grab().save(str(path))
        shrink(path)


def photograph_import(camera, tray):
    study = camera.session.study
    for number, scan in enumerate(list(study.state.scans.values())[:3], start=31):
        source = read_scan(study.locate(scan.source))
        write_scan(tray / f"SIM-{number}" / "simulated.ome.tif", source)
    camera.workspace.paths_offered.emit([tray])
    camera.settle()
    dialog = next(each for each in camera.workspace.findChildren(QDialog) if each.isVisible())
    camera.save("import", dialog)
    dialog.reject()


def photograph_report(camera, path):
    dialogs.save_file = lambda *_: path
    actions = camera.workspace.actions()
    next(each for each in actions if each.text().startswith("Export the specimen")).trigger()
    camera.settle()
    camera.press("Save as HTML")
    page = QTextBrowser()
    page.setStyleSheet("background: white; color: black")
    page.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    page.setHtml(path.read_text(encoding="utf-8"))
    page.resize(760, 640)
    page.show()
    camera.save("report", page)
    page.close()


def main(scratch):
    folder = scratch / "Simulated demo"
    if len(sys.argv) > 1:
        shutil.copytree(sys.argv[1], folder)
    make_demo(folder)
    IMAGES.mkdir(parents=True, exist_ok=True)
    opening.remember_study = lambda _: None
    # As on a new installation, whether or not this computer has pretrained weights.
    presets.weights_present = lambda _: False
    # Nobody is there to answer, so messages are printed and offers declined.
    dialogs.tell = dialogs.confirm = lambda _, text, *__: print(text)
    camera = Photographer(folder)
    photograph_import(camera, scratch / "tray")

    camera.go("SIM-08", "Review")
    camera.save("review")
    draw_methods(camera.session.prepared)

    camera.go("SIM-20", "Align")
    camera.press("Align automatically")
    camera.save("align")

    camera.go("SIM-19", "Label")
    camera.press("1  ")
    camera.paint((60, 90), (48, 120), (50, 150), (66, 180))
    camera.save("label")
    camera.session.study.undo()

    camera.go("SIM-19", "Train")
    camera.press("Validate")
    camera.save("results")

    camera.workspace.pages.close_all()
    camera.go("SIM-20", "Predict")
    camera.press("Train on this study instead")
    camera.press("Next")
    camera.workspace.pictures.enface.fit()
    camera.settle()
    camera.save("predict")
    photograph_report(camera, scratch / "report.html")
    camera.session.close()
    camera.viewer.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        main(Path(temporary))
