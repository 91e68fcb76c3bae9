import re

import numpy as np
import pytest
import shapely
import tifffile
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QComboBox

from benchmarks.phantoms import as_scan, exported, mean_signal, speckled_db, tilted
from napari_octclf.core.scan import Plane, SystemOptics
from napari_octclf.gui.optics.scattering import OpticsDialog, ProfilePanel
from napari_octclf.gui.panes.pane import PICTURE
from napari_octclf.gui.review.navigation import ViewBar
from napari_octclf.optics.system import mirror_db, stated_rolloff
from napari_octclf.study.records import Region

SURFACE = tilted(60, 120)
MU = np.where(np.arange(120) < 60, 9.1, 4.4)
OPTICS = SystemOptics(rolloff=stated_rolloff(4), focus_um=300, rayleigh_um=120)


@pytest.fixture
def show(user, study, add_scan):
    """Put a phantom in a study and open that in the window."""

    def open_phantom(signal, **described):
        scan = as_scan(exported(speckled_db(signal)), **described)
        record = add_scan(
            study, "P1", scan.data, **scan.description.model_dump(exclude={"axes", "array"})
        )
        user.open(study.folder)
        return record

    return open_phantom


def choose_view(user, title):
    user.choose(user.workspace.findChild(ViewBar).findChild(QComboBox), title)


def number_after(user, words):
    """Wait for a caption that starts with these words, and return its first number."""
    pattern = re.compile(re.escape(words) + r" ([\d.]+)")
    user.qtbot.wait(150)
    user.wait()
    return float(pattern.search(user.text())[1])


def test_pointing_shows_the_fit_and_a_region_shows_its_histogram(user, workspace, show, tmp_path):
    record = show(mean_signal(SURFACE, 256, MU))
    with workspace.session.study.edit("Label") as edit:
        outline, tissue = shapely.box(70, 10, 110, 50), edit.tissue_class("<b>HGS")
        edit.put(Region(class_id=tissue.id, outline=outline, plane=Plane.ENFACE, scan_id=record.id))
    user.click(workspace.pictures.enface, (20, 30))
    half_um = number_after(user, "the light fades within")
    assert half_um == pytest.approx(workspace.session.prepared.multilayer()[30, 20, 1], abs=1)

    choose_view(user, "Scattering")
    assert workspace.pictures.enface.keys[0].title == "mm⁻¹"
    assert number_after(user, "Scattering") == pytest.approx(9.1, abs=0.6)
    assert number_after(user, "All tissue:") == pytest.approx(6.75, abs=0.2)
    user.hover(workspace.pictures.enface, (90, 20))
    assert number_after(user, "Scattering") == pytest.approx(4.4, abs=0.4)
    assert number_after(user, "<b>HGS region:") == pytest.approx(4.4, abs=0.1)
    (bars,) = workspace.findChild(ProfilePanel).histogram.canvas.chart.series
    assert bars.x[bars.y.argmax()] == 4
    assert (
        user.colour_at(workspace.pictures.enface, (20, 40))[1]
        > user.colour_at(workspace.pictures.enface, (90, 40))[1]
    )

    choose_view(user, "Scattering by depth")
    by_depth = workspace.pictures.bscan.layers[PICTURE].data
    assert np.nanmean(by_depth[:, :50]) == pytest.approx(9.1, rel=0.05)

    user.answer(tmp_path)
    user.menu("Save this scan's maps")
    saved = tifffile.imread(tmp_path / "scan-0 maps" / "attenuation.tif")
    np.testing.assert_array_equal(saved, workspace.session.prepared.attenuation())


def test_without_a_scale_the_view_asks_and_shows_no_coefficient(user, workspace, show):
    show(mean_signal(SURFACE, 128), scale=None, db_range=None)
    choose_view(user, "Scattering")
    user.qtbot.wait(150)
    user.wait()
    assert "intensity scale" in workspace.pictures.enface.message
    assert user.button("Describe", workspace.pictures.enface).isEnabled()
    assert PICTURE not in workspace.pictures.enface.layers
    assert not re.search(r"\d mm⁻¹", user.text())


def test_stated_and_measured_optics_correct_the_map(user, workspace, show, tmp_path):
    show(mean_signal(SURFACE, 256, 4.4, optics=OPTICS))
    choose_view(user, "Scattering")
    assert number_after(user, "All tissue:") > 5.5
    user.press("Scattering settings")
    user.press("Roll-off and focus")
    dialog = workspace.findChild(OpticsDialog)
    for name, text in {"rolloff_db_per_mm": "4", "focus_um": "300", "rayleigh_um": "120"}.items():
        QTest.keyClicks(dialog.form.editors[name].native, text)
    user.press("Apply", dialog)
    assert number_after(user, "All tissue:") == pytest.approx(4.4, abs=0.1)
    user.menu("Undo")
    assert number_after(user, "All tissue:") > 5.5

    depths = np.arange(20, 250, 20)
    series = np.zeros((len(depths), 8, 256), np.uint8)
    series[np.arange(len(depths)), :, depths] = exported(45 + mirror_db(OPTICS, 5.0 * depths))[
        :, None
    ]
    np.save(tmp_path / "mirror.npy", series)
    user.press("Roll-off and focus")
    dialog = workspace.findChildren(OpticsDialog)[-1]
    user.answer([tmp_path / "mirror.npy"])
    user.press("Choose the mirror scans", dialog)
    user.press("Apply", dialog)
    assert workspace.session.scan.description.optics.focus_um == pytest.approx(300, abs=15)
    assert number_after(user, "All tissue:") == pytest.approx(4.4, rel=0.05)


def test_clicks_and_brush_strokes_are_kept_and_undone(user, workspace, show):
    signal = mean_signal(SURFACE + 70, 256)
    signal[..., 50:80] += 2e3
    show(signal)
    session, truth = workspace.session, SURFACE[30] + 70
    assert np.abs(session.surface[30] - truth).mean() > 30
    user.press("Correct the scan")
    user.press("Move the surface")
    for x in (20, 60, 100):
        user.click(workspace.pictures.bscan, (x, truth[x]))
    assert np.abs(session.surface[30] - truth).mean() < 1
    assert len(workspace.pictures.bscan.marks("surface points")) == 3
    user.click(workspace.pictures.bscan, (100, truth[100]), Qt.MouseButton.RightButton)
    assert len(session.scan.corrections.surface) == 2

    user.press("Erase tissue")
    plain = user.colour_at(workspace.pictures.enface, (40, 21))
    user.drag(workspace.pictures.enface, (20, 20), (40, 20), (60, 20))
    assert not session.prepared.tissue()[20, 20:60].any()
    assert user.colour_at(workspace.pictures.enface, (40, 21)) != plain
    user.press("Paint tissue")
    user.click(workspace.pictures.enface, (40, 20))
    user.open(session.study.folder)
    assert list(session.prepared.tissue()[20, [25, 40]]) == [False, True]
    assert session.surface[30, 20] == truth[20]

    user.press("Forget corrections")
    assert session.prepared.tissue()[20, 25]
    user.menu("Undo")
    assert not session.prepared.tissue()[20, 25]


def test_a_doubtful_surface_is_marked_and_dragging_puts_it_right(user, workspace, show):
    signal = mean_signal(SURFACE + 70, 320)
    signal[:, 40:90, 40:75] += 3e3
    show(signal)
    session = workspace.session
    assert "Scan quality: poor" in user.button("Scan quality").text()
    assert "Signal: Strong." in user.text()
    assert re.search(r"Surface: Doubtful over 4\d% of the tissue", user.text())
    user.press("Show a doubtful stretch")
    x, y = (round(place) for place in session.cursor.value)
    assert session.surface[y, x] == pytest.approx(40, abs=2)
    (mark,) = workspace.pictures.bscan.marks("doubtful surface")
    assert mark.geometry.bounds[::2] == pytest.approx((40, 90), abs=5)

    truth = SURFACE[y] + 70
    user.press("Correct the scan")
    user.press("Move the surface")
    user.drag(
        workspace.pictures.bscan,
        (45, 40),
        (45, 70),
        (45, truth[45]),
        (65, truth[65]),
        (85, truth[85]),
    )
    assert np.abs(session.surface[y] - truth).max() <= 4
    assert not workspace.pictures.bscan.marks("doubtful surface")
    user.menu("Undo")
    assert session.surface[y, 65] == pytest.approx(40, abs=2)
