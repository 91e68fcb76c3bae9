"""The slide on show: its pane, turned to match the scan, and one picture over the other."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import shapely
from PIL import Image
from qtpy.QtCore import QObject, Qt, Signal
from qtpy.QtWidgets import QSlider, QWidget

from napari_octclf.alignment.resample import Box, lay_on_scan, lay_on_slide
from napari_octclf.alignment.transform import Transform
from napari_octclf.core.arrays import Bytes
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.geometry import pixel_box
from napari_octclf.core.progress import Progress
from napari_octclf.core.scan import Plane, plane_shape
from napari_octclf.gui.panes.canvas import Layer, PixelGrid
from napari_octclf.gui.panes.marks import Mark
from napari_octclf.gui.panes.pane import DETAIL, PICTURE, Pane
from napari_octclf.gui.session import Learning, Selection, Value
from napari_octclf.gui.tasks import Follower, JobDesk
from napari_octclf.gui.widgets import combo_box, row, stack
from napari_octclf.gui.workspace import PaneGroup
from napari_octclf.importing.align import alignment_for, open_study_slide
from napari_octclf.io.slides import Slide
from napari_octclf.study.placement import carry
from napari_octclf.study.records import Alignment, SlideRecord
from napari_octclf.study.study import Study

_OVERVIEW_PX = 2048


def _open(study: Study, record: SlideRecord, progress: Progress) -> tuple[Slide, Bytes]:
    slide = open_study_slide(study, record, progress)
    overview = partial(slide.thumbnail, _OVERVIEW_PX, progress)
    if len(slide.levels) > 1 or max(slide.shape) <= 4 * _OVERVIEW_PX:
        return slide, overview()
    # Without a pyramid the overview costs a read of the whole file, so it is kept.
    return slide, study.cache.scoped(record.source.fingerprint).fetch("overview", overview)


class CurrentSlide(QObject):
    """One of the chosen scan's slides, and how it lies on that scan.

    ``changed`` means that the record, the alignment, the scan or the open file is another.
    ``alignment`` may be an empty one that is not stored yet. One that is ``beside``
    others holds a different slide from theirs, and none unless it is ``wanted``.
    """

    changed = Signal()

    def __init__(
        self,
        selection: Selection,
        pictures: PaneGroup,
        desk: JobDesk,
        beside: Sequence["CurrentSlide"] = (),
    ) -> None:
        super().__init__(pictures)
        self._selection, self._pictures, self._desk = selection, pictures, desk
        self._beside, self._key = tuple(beside), f"open slide {len(beside)}"
        self.wanted = not beside
        self.record: SlideRecord | None = None
        self.alignment: Alignment | None = None
        self.slide: Slide | None = None
        self.overview: Bytes | None = None
        self.problem: Exception | None = None
        self._chosen: int | None = None
        self._seen: tuple[object, ...] = ()
        self._selection.scan_changed.connect(partial(self.choose, None))
        for signal in (selection.state_changed, *(other.changed for other in beside)):
            signal.connect(self._follow)

    @property
    def choices(self) -> list[SlideRecord]:
        scan = self._selection.scan
        slides = [] if scan is None else self._selection.state.slides_of(scan.specimen_id)
        return [s for s in slides if all(s != other.record for other in self._beside)]

    @property
    def scan_pane(self) -> Pane:
        """The pane of the plane that the slide is aligned to."""
        on_bscan = self.alignment is not None and self.alignment.plane is Plane.BSCAN
        return self._pictures.bscan if on_bscan else self._pictures.enface

    @property
    def plane_on_show(self) -> bool:
        """Whether that pane shows the very B-scan, if the slide is aligned to one."""
        frame, alignment = self.scan_pane.frame, self.alignment
        return frame is not None and alignment is not None and frame.bscan == alignment.bscan

    def show_plane(self) -> None:
        """Go to the B-scan that the slide is aligned to, if it is aligned to one."""
        if self.alignment is not None and self.alignment.bscan is not None:
            self._selection.pin(self._selection.pinned[0], self.alignment.bscan)

    def require(self) -> tuple[SlideRecord, Alignment]:
        if self.record is None or self.alignment is None:
            raise OctclfError("This specimen has no slide. Add one under Align.")
        return self.record, self.alignment

    def choose(self, slide_id: int | None) -> None:
        """Show a slide, or with ``None`` the one that is best aligned to the scan."""
        self._chosen = slide_id
        self._follow()

    def _follow(self) -> None:
        scan, before = self._selection.scan, self.record
        stored = {
            a.slide_id: a for a in self._selection.state.alignments_of(scan.id if scan else 0)
        }

        def preference(slide: SlideRecord) -> tuple[bool, ...]:
            paired = slide.id in stored
            return (slide.id == self._chosen, paired and stored[slide.id].usable, paired)

        record = self.record = max(self.choices * self.wanted, key=preference, default=None)
        self._chosen = record.id if record else None
        self.alignment = None
        if record is not None and scan is not None:
            self.alignment = stored.get(record.id) or alignment_for(scan, record.id)
        if (before and before.source) != (record and record.source):
            self._open()
        seen = (record, self.alignment, scan, self.choices)
        if seen != self._seen:
            self._seen = seen
            self.changed.emit()

    def _open(self) -> None:
        self.slide = self.overview = self.problem = None
        self._desk.jobs.cancel_key(self._key)
        if self.record is not None and self._selection.study is not None:
            work = partial(_open, self._selection.study, self.record)
            self._desk.run(
                "Opening the slide", work, self._opened, on_error=self._failed, key=self._key
            )

    def _opened(self, result: tuple[Slide, Bytes]) -> None:
        self.slide, self.overview = result
        self.changed.emit()

    def _failed(self, error: Exception) -> None:
        if not isinstance(error, OctclfError):
            self._desk.report(error)
        self.problem = error
        self.changed.emit()


_MOST_DETAIL_PX = 4096
# This share of the view is read beyond each of its sides, so that most of a pan reads nothing.
_MARGIN = 0.2
# A microscope's magnification times the µm in a pixel: 20× is scanned at 0.5 µm.
_POWER_UM = 10.0
_DARKEST_GLASS = 200

Colour = tuple[int, int, int]


class SlideDisplay(QObject):
    """``turned`` is the user's wish to see the slide as the scan lies.

    ``placing`` is true while landmarks are placed, when a doubtful fit would only be in the way.
    ``repainted`` means that the pane has another overview.
    """

    repainted = Signal()

    def __init__(
        self,
        selection: Selection,
        pictures: PaneGroup,
        desk: JobDesk,
        current: CurrentSlide,
        turned: Value[bool],
    ) -> None:
        super().__init__(pictures)
        self._selection, self._desk, self._current = selection, desk, current
        self._pictures = pictures
        # A further slide's pane joins the window only once it is needed.
        self.pane = pictures.add_pane(Pane()) if current.wanted else Pane()
        self.turned, self.placing = turned, Value(False)
        self._details = Follower(desk.jobs)
        self._asked: tuple[Box, float] | None = None
        # The colour of the bare glass, by each slide's content.
        self._whites: dict[str, Colour | None] = {}
        self._painted: tuple[Bytes | None, Colour | None] = (None, None)
        for signal in (current.changed, self.turned.changed, self.placing.changed):
            signal.connect(self._show)
        self.pane.view_changed.connect(self._sharpen)
        self.pane.view_changed.connect(lambda: self.pane.set_title(self._title()))

    @property
    def magnification(self) -> float | None:
        """The objective that the view stands for, if the slide's pixel size is known."""
        pixel_um = self.pane.frame and self.pane.frame.pixel_um[0]
        return _POWER_UM * self.pane.enlargement / pixel_um if pixel_um else None

    def set_magnification(self, power: float) -> None:
        if (present := self.magnification) is not None:
            self.pane.enlarge_to(self.pane.enlargement * power / present)

    @property
    def white(self) -> Colour | None:
        """The colour that is shown as white."""
        record = self._current.record
        return self._whites.get(record.source.fingerprint) if record else None

    def set_white(self, colour: Colour | None) -> None:
        if self._current.record is not None:
            self._whites[self._current.record.source.fingerprint] = colour
            self._show_picture()

    def _link(self) -> tuple[Transform, PixelGrid] | None:
        alignment, scan = self._current.alignment, self._selection.scan
        if alignment is None or alignment.transform is None or scan is None:
            return None
        if self.placing.value and not alignment.usable:
            return None
        return alignment.transform, PixelGrid.of_scan(scan, alignment.plane, alignment.bscan)

    def _show(self) -> None:
        pane, record, link = self.pane, self._current.record, self._link()
        pane.to_scan = link[0].to_scan if link else None
        pane.from_scan = link[0].to_slide if link else None
        pane.scan_frame = link[1] if link else None
        turned = link if self.turned.value else None
        pane.follow(self._current.scan_pane if turned else None)
        if record is None:
            pane.set_frame(None)
            return
        if pane not in self._pictures.panes:
            self._pictures.add_pane(pane)
        pane.set_frame(_frame(record, turned), simulated=record.simulated)
        pane.set_title(self._title())
        edge = [Mark(carry(link[1].outline, link[0].to_slide), "#808080", width=1)] if link else []
        pane.put("edge of the scan", marks=edge)
        self._show_picture()

    def _title(self) -> str:
        """The file's name stays out, since it may name the patient and snapshots show this."""
        record, alignment = self._current.record, self._current.alignment
        if record is None or alignment is None:
            return ""
        slides = self._selection.state.slides_of(record.specimen_id)
        number = f" {slides.index(record) + 1}" if len(slides) > 1 and record in slides else ""
        parts = [record.caption or f"Slide{number}"]
        if (power := self.magnification) is not None:
            own = power / self.pane.enlargement
            parts.append(
                power_text(power) + f" (scanned at {power_text(own)})" * (power > 1.4 * own)
            )
        fit = "aligned" if alignment.usable else "doubtful fit"
        return ", ".join([*parts, fit if alignment.transform else "not aligned"])

    def _show_picture(self) -> None:
        overview, problem, white = self._current.overview, self._current.problem, self.white
        same = self._painted[0] is overview and self._painted[1] == white
        if not same or PICTURE not in self.pane.layers:
            self._painted, self._asked = (overview, white), None
            self._details.cancel()
            self.pane.put(DETAIL)
            overview = None if overview is None else _balanced(overview, white)
            self.pane.set_background(_surround(overview))
            self.pane.put(PICTURE, None if overview is None else Layer(overview, smooth=True))
            self.repainted.emit()
        remedy = problem and self._desk.remedy_for(problem)
        self.pane.set_message(
            str(problem or ""), (remedy[0], partial(remedy[1], problem)) if remedy else None
        )
        self._sharpen()

    def _sharpen(self) -> None:
        """Read what is in view at the screen's resolution, on another thread."""
        slide, overview, pane = self._current.slide, self._current.overview, self.pane
        if slide is None or overview is None or PICTURE not in pane.layers:
            return
        zoom, field = min(1.0, pane.enlargement * pane.devicePixelRatioF()), pane.field
        seen = pixel_box(field.buffer(1), slide.shape)
        if zoom <= 1.01 * max(overview.shape) / max(slide.shape) or any(
            s.stop == s.start for s in seen
        ):
            self._asked = None
            self._details.cancel()
            pane.put(DETAIL)
        elif not self._has(seen, zoom):
            box, white = _with_margin(field, slide.shape, zoom), self.white
            self._asked = (box, zoom)
            size = max(round(max(span.stop - span.start for span in box) * zoom), 1)
            self._details.request(
                "Reading the slide",
                lambda progress: _balanced(slide.crop(box, size, progress), white),
                lambda picture: pane.put(DETAIL, Layer(picture, box=box, smooth=True)),
                lambda error: pane.set_message(str(error)),
            )

    def _has(self, box: Box, zoom: float) -> bool:
        if self._asked is None or not 0.99 * zoom <= self._asked[1] <= 1.3 * zoom:
            return False
        spans = zip(self._asked[0], box, strict=True)
        return all(held.start <= span.start and span.stop <= held.stop for held, span in spans)


def power_text(power: float) -> str:
    return f"{power:.0f}×" if power >= 10 else f"{power:.2g}×"


def _with_margin(field: shapely.Geometry, shape: tuple[int, int], zoom: float) -> Box:
    """Return a box around the view."""
    low, high = np.reshape(field.bounds, (2, 2))[:, ::-1]
    wide = np.minimum((high - low) * (1 + 2 * _MARGIN), _MOST_DETAIL_PX / zoom)
    size = np.minimum(np.round(np.maximum(wide, high - low)) + 6, shape).astype(int)
    top, left = np.clip((low + high - size) / 2, 0, shape - size).astype(int).tolist()
    return slice(top, top + int(size[0])), slice(left, left + int(size[1]))


def _balanced(picture: Bytes, white: Colour | None) -> Bytes:
    if white is None:
        return picture
    levels = [min(255, round(level * 255 / glass)) for glass in white for level in range(256)]
    return np.asarray(Image.fromarray(picture).point(levels))


def _surround(overview: Bytes | None) -> str:
    """Return the colour of a slide's bare glass, so that its turned corners do not stand out."""
    if overview is None:
        return "black"
    rim = np.concatenate([overview[0], overview[-1], overview[:, 0], overview[:, -1]])
    glass = np.median(rim, axis=0).astype(np.uint8)
    return f"#{glass.tobytes().hex()}" if glass.min() >= _DARKEST_GLASS else "black"


def _frame(record: SlideRecord, turned: tuple[Transform, PixelGrid] | None) -> PixelGrid:
    matrix = np.eye(3)
    if turned is not None:
        matrix = turned[1].square_matrix @ np.array([*turned[0].matrix, (0, 0, 1)])
    (a, b, c), (d, e, f) = matrix[:2].tolist()
    return PixelGrid(
        Plane.SLIDE,
        record.shape,
        slide_id=record.id,
        pixel_um=(record.pixel_um, record.pixel_um),
        matrix=((a, b, c), (d, e, f)),
    )


COMPARISON = f"{PICTURE} of the slide"
_APART, _BLEND, _CHECKERBOARD = "Beside the scan", "Blend over the scan", "Checkerboard"
_PICTURE_PX = 1280


def _chequered(picture: Bytes, squares: int) -> Bytes:
    side = -(-max(picture.shape) // squares)
    rows, columns = (np.arange(length) // side % 2 == 1 for length in picture.shape[:2])
    return np.dstack([picture, (rows[:, None] == columns) * np.uint8(255)])


class SlideBlend(QWidget):
    """It shows during ``steps``. Only Align shows a fit that is not yet trusted."""

    def __init__(
        self,
        selection: Selection,
        pictures: PaneGroup,
        current: CurrentSlide,
        step: Value[str],
        steps: tuple[str, ...],
    ) -> None:
        super().__init__()
        self._selection, self._pictures, self._current = selection, pictures, current
        self._step, self._steps, self._name = step, steps, f"{COMPARISON} in {steps[0]}"
        self._follower = Follower(selection.jobs)
        self._laid: Bytes | None = None
        self.mode = combo_box()
        self.mode.addItems([_APART, _BLEND, _CHECKERBOARD])
        self.mode.setMinimumContentsLength(15)
        self.amount = QSlider(Qt.Orientation.Horizontal)
        self.amount.setRange(0, 100)
        self.amount.setValue(50)
        self.amount.setToolTip("How strongly the slide shows, or how many squares there are")
        stack(self, row(self.mode, self.amount))
        for signal in (current.changed, step.changed, self.mode.currentIndexChanged):
            signal.connect(self._request)
        self.amount.valueChanged.connect(self._paint)
        pictures.bscan.frame_changed.connect(self._paint)
        self._request()

    def _request(self) -> None:
        slide, alignment, scan = self._current.slide, self._current.alignment, self._selection.scan
        trusted = alignment is not None and (alignment.usable or "Align" in self._steps)
        transform = alignment.transform if alignment and trusted else None
        wanted = self.mode.currentText() != _APART
        self.setEnabled(transform is not None)
        self.amount.setEnabled(wanted)
        if wanted and self._step.value in self._steps and slide and transform and scan:
            assert alignment is not None
            rows, columns = plane_shape(scan.shape, alignment.plane)
            box = (slice(0, rows), slice(0, columns))
            self._current.show_plane()
            work = partial(lay_on_scan, slide, transform, box, _PICTURE_PX)
            self._follower.request("Laying the slide on the scan", work, self._take)
        else:
            self._follower.cancel()
            self._take(None)

    def _take(self, laid: Bytes | None) -> None:
        self._laid = laid
        self._paint()

    def _paint(self) -> None:
        layer = None
        if self._laid is not None and self._current.plane_on_show:
            if self.mode.currentText() == _BLEND:
                layer = Layer(self._laid, opacity=self.amount.value() / 100)
            else:
                layer = Layer(_chequered(self._laid, 2 + self.amount.value() // 8))
        for pane in (self._pictures.enface, self._pictures.bscan):
            pane.put(self._name, layer if pane is self._current.scan_pane else None)


COLOURS, AREAS = "prediction", "suspicious areas"


def _carried(marks: tuple[Mark, ...], transform: Transform, _: Progress) -> list[Mark]:
    return [replace(mark, geometry=carry(mark.geometry, transform.to_slide)) for mark in marks]


class SlidePainting(QObject):
    def __init__(
        self, selection: Selection, learning: Learning, current: CurrentSlide, pane: Pane
    ) -> None:
        super().__init__(pane)
        self._selection, self._learning = selection, learning
        self._current, self._pane = current, pane
        self._colouring, self._outlining = Follower(selection.jobs), Follower(selection.jobs)
        self._colours: tuple[Bytes, Box] | None = None
        for signal in (current.changed, self._learning.overlay.changed):
            signal.connect(self._colour)
            signal.connect(self._outline)
        self._learning.overlay_on_slide.changed.connect(self._colour)
        self._learning.overlay_opacity.changed.connect(self._paint)
        self._learning.areas.changed.connect(self._outline)

    def _transform(self) -> Transform | None:
        """Return how the overlay reaches the slide, if there is one and the fit is trusted."""
        alignment, scan = self._current.alignment, self._selection.scan
        if self._learning.overlay.value is None or alignment is None or scan is None:
            return None
        trusted = alignment.usable and alignment.plane is (scan.kind.plane)
        return alignment.transform if trusted else None

    def _outline(self) -> None:
        def show(marks: list[Mark]) -> None:
            self._pane.put(AREAS, marks=marks, prediction=True)

        transform, marks = self._transform(), self._learning.areas.value
        if transform is None or not marks:
            self._outlining.cancel()
            show([])
        else:
            self._outlining.request(
                "Outlining the areas", partial(_carried, marks, transform), show
            )

    def _colour(self) -> None:
        transform = self._transform()
        overlay = self._learning.overlay.value if self._learning.overlay_on_slide.value else None
        if transform is None or overlay is None:
            self._colouring.cancel()
            self._take(None)
            return
        record, alignment = self._current.require()
        shapes = (plane_shape(self._selection.require_scan().shape, alignment.plane), record.shape)
        work = partial(lay_on_slide, overlay, transform, *shapes)
        self._colouring.request("Painting the slide", lambda _: work(), self._take)

    def _take(self, colours: tuple[Bytes, Box] | None) -> None:
        self._colours = colours
        self._paint()

    def _paint(self) -> None:
        layer = None
        if self._colours is not None and all(s.stop > s.start for s in self._colours[1]):
            picture, box = self._colours
            layer = Layer(picture, opacity=self._learning.overlay_opacity.value, box=box)
        self._pane.put(COLOURS, layer, prediction=True)
