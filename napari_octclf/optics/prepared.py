"""A scan with all that is derived from it: surface, tissue, flattened views and maps."""

import copy
import threading
from collections.abc import Callable
from typing import Self

import numpy as np

from napari_octclf.core.arrays import Array, ArrayStore, Bytes, Floats, Ints, Mask
from napari_octclf.core.errors import NotApplicableError
from napari_octclf.core.geometry import Corrections
from napari_octclf.core.parallel import blocks, thread_map
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.records import content_key
from napari_octclf.core.scan import Scan, ScanKind, depth_step_um
from napari_octclf.optics import tissue
from napari_octclf.optics.attenuation import (
    AttenuationSettings,
    BeerModel,
    epithelium_thickness,
)
from napari_octclf.optics.correction import corrected_surface
from napari_octclf.optics.levels import Linear, standardising, to_decibels
from napari_octclf.optics.multilayer import (
    ALine,
    MultilayerSettings,
    describe_alines,
    fit_run,
    to_composite,
)
from napari_octclf.optics.quality import (
    Acquisition,
    gain_steps,
    measure_acquisition,
    stand_ins,
    without_stripes,
)
from napari_octclf.optics.runs import first_samples, layer_means, pick_levels, without_glare
from napari_octclf.optics.surface import LEAST_GLARE, SURFACE, detect_surface
from napari_octclf.optics.system import require_calibration
from napari_octclf.optics.volume import ALL, CodedVolume, Repairs

# Raise it whenever a map's values change, so that stored ones are not reused.
REVISION = 24
# Where the depth spacing is unknown, a depth in µm is read at this many µm to a sample.
NOMINAL_STEP_UM = 5.0
DOUBTFUL_SHARE = 0.05

_AS_DETECTED = ("detected", "stand-ins", "mended", "gains", "surface")
_UNCORRECTED = Corrections()
_MULTILAYER = MultilayerSettings()
_ATTENUATION = AttenuationSettings()


class PreparedScan:
    """Computes a scan's maps when asked, and remembers them. Cheap to make and thread-safe.

    Parameters
    ----------
    scan
        The scan.
    corrections
        A person's corrections to the surface and the tissue mask.
    store
        Keeps the maps beyond this object's life. It must belong to this scan and its description.
    literal
        Follow the papers to the letter: grey levels from the scan's own maximum, and no correction
        of glare, gain, motion or lost A-lines. Models of format 1 were trained so.
    """

    def __init__(
        self,
        scan: Scan,
        corrections: Corrections = _UNCORRECTED,
        store: ArrayStore | None = None,
        literal: bool = False,
    ) -> None:
        self.scan = scan
        self.corrections = corrections
        self.volume = CodedVolume(scan, literal)
        self.literal = literal
        self._literally: PreparedScan | None = None
        self._store = store
        self._standard = self._matched = Linear()
        self._model: BeerModel | None = None
        self._arrays: dict[tuple[str, str], Array] = {}
        self._locks: dict[tuple[str, str], threading.Lock] = {}

    def _remember(
        self,
        compute: Callable[[], Array],
        progress: Progress,
        kind: str,
        *key: object,
        stored: bool = True,
    ) -> Array:
        name = (kind, content_key(REVISION, self.literal, kind, *key))
        lock = self._locks.setdefault(name, threading.Lock())
        while not lock.acquire(timeout=0.1):
            progress.check()
        try:
            if name not in self._arrays:
                array = self._store.fetch(name[1], compute) if self._store and stored else compute()
                array.flags.writeable = False
                self._arrays[name] = array
            return self._arrays[name]
        finally:
            lock.release()

    @property
    def calibrated(self) -> bool:
        """Whether both dB and depth in tissue are known."""
        description = self.scan.description
        known = description.spacing.z is not None and description.refractive_index is not None
        return known and to_decibels(description, self.scan.data.dtype) is not None

    @property
    def depth_unit(self) -> str:
        """The unit of depths in this scan's maps and plots."""
        description = self.scan.description
        if description.spacing.z is None:
            return "pixels"
        return "µm" if description.refractive_index else "µm of optical path"

    @property
    def notes(self) -> tuple[str, ...]:
        """What was assumed about this scan, for the user to see."""
        description, notes = self.scan.description, []
        if self.scan.shape[2] == 1:
            return ()
        if description.spacing.z is None:
            samples = self.depth_px(_MULTILAYER.depth_um)
            notes.append(
                f"The depth spacing is unknown, so maps read {samples} samples of depth. "
                "If you know it, give it under Edit > Describe this scan."
            )
        elif description.refractive_index is None and self.scan.has_surface:
            notes.append("The refractive index is unknown, so depths are optical path, as in air.")
        if description.spacing.z and self.scan.shape[2] < round(
            _MULTILAYER.depth_um / self._step_um
        ):
            notes.append("The scan is less deep than the usual 0.5 mm, so maps read all of it.")
        return tuple(notes)

    def findings(
        self, depth_um: float = _MULTILAYER.depth_um, progress: Progress = SILENT
    ) -> tuple[str, ...]:
        """Return what the user should know once the surface and the tissue have been found."""
        mask, surface = self.tissue(progress), self._depths(progress)
        if not mask.any():
            return ("No tissue was found. Check the scan's axes, or paint the tissue in.",)
        if self.scan.has_surface and not np.any(surface):
            return ("No surface was found, so depths count from the scan's first sample.",)
        notes = []
        if self.volume.upside_down:
            remedy = "turned over" if self.volume.turned else "read from the bottom up"
            notes.append(f"The scan is stored upside down, so it was {remedy}.")
        short = np.mean(self._starts()[mask] + self.depth_px(depth_um) > self.scan.shape[2])
        if short >= 0.05:
            notes.append(
                f"{short:.0%} of the tissue's A-lines end before the analysed depth, "
                "and are analysed as far as they go."
            )
        if (doubtful := self.doubtful(progress)[mask].mean()) >= DOUBTFUL_SHARE:
            notes.append(f"The surface is doubtful over {doubtful:.0%} of the tissue. Check it.")
        if dropped := np.count_nonzero(self.dropped(progress)):
            notes.append(f"Lost B-scans were filled in from their neighbours: {dropped} in all.")
        if (blind := np.mean(self.saturated(progress) & np.isnan(surface))) >= 0.005:
            notes.append(f"{blind:.0%} of the scan is saturated, and is left out.")
        return tuple(notes)

    @property
    def _step_um(self) -> float:
        return depth_step_um(self.scan.description) or NOMINAL_STEP_UM

    def depth_px(self, depth_um: float) -> int:
        """Return how many samples an analysed depth takes, at most as many as the scan has."""
        return min(max(round(depth_um / self._step_um), 1), self.scan.shape[2])

    def literally(self) -> "PreparedScan":
        """Return this scan read to the letter of the papers."""
        if self.literal:
            return self
        if self._literally is None:
            self._literally = PreparedScan(self.scan, self.corrections, self._store, literal=True)
        return self._literally

    def with_levels(self, mean: float, sd: float) -> Self:
        """Return this scan with grey levels that follow Eq. 1. The two share their maps."""
        other = copy.copy(self)
        other._standard = standardising(mean, sd)
        return other

    def with_corrections(self, corrections: Corrections) -> Self:
        """Return this scan with other corrections, without detecting anything again."""
        other = copy.copy(self)
        other.corrections, other._model, other._literally = corrections, None, None
        # Brush strokes alone leave the surface, and all that rests on it, as it was.
        moved = corrections.surface != self.corrections.surface
        other._arrays = {
            key: array
            for key, array in self._arrays.copy().items()
            if key[0] in _AS_DETECTED
            or not (moved or key[0] in ("painted", "attenuation", "acquisition"))
        }
        return other

    def with_grey(self, change: Linear) -> Self:
        """Return this scan with its grey levels changed, to match those of another scanner."""
        other = copy.copy(self)
        other._matched = self._matched.then(change)
        return other

    @property
    def noise_db(self) -> float | None:
        """The mean level of the noise, where it shows and the scale is known."""
        db, noise = self.volume.levels.db, self.volume.levels.noise
        return noise.through(db).mean if noise and db else None

    def acquisition(self, progress: Progress = SILENT) -> Acquisition:
        """Return what the scan shows of the instrument and the settings that made it."""

        def compute() -> Array:
            volume, found = self.repaired(progress), np.isfinite(self.surface(progress))
            starts, mask = self._clear_starts(progress), self.tissue(progress)
            measured = measure_acquisition(volume, self._grey_of_codes, starts, mask, found & ~mask)
            return measured.packed()

        if not self.scan.has_surface or self.literal or not np.any(self._depths(progress)):
            return Acquisition()
        values = self._remember(compute, progress, "acquisition", self.corrections, self._matched)
        return Acquisition.unpacked(values)

    def level_moments(self, progress: Progress = SILENT) -> tuple[float, float]:
        """Return the mean and variance of the tissue's values on the fixed grey scale."""
        picture: Array
        if self.scan.kind is not ScanKind.VOLUME:
            picture, mask = self._picture(Linear()), self.image_tissue(progress)
        else:
            rows = slice(None, None, max(1, self.scan.shape[0] // 32))
            starts, depth = self._starts(progress)[rows], self.depth_px(_MULTILAYER.depth_um)
            picture = self.volume.levels.grey(
                self.repaired(progress).flattened(rows, starts, depth)
            )
            mask = self.tissue(progress)[rows]
        values = picture[mask] if mask.any() else picture
        return float(values.mean(dtype=float)), float(values.var(dtype=float))

    @property
    def _grey(self) -> Linear:
        return self._grey_of_codes.then(self._standard)

    @property
    def _grey_of_codes(self) -> Linear:
        return self.volume.levels.grey.then(self._matched)

    def surface(self, progress: Progress = SILENT) -> Floats:
        """Return the (y, x) index along z of the surface: NaN in a gap, 0 in a scan without."""
        return self.volume.as_shown(self._depths(progress))

    def _depths(self, progress: Progress) -> Floats:
        """Return the surface as the volume is read, which is always the right way up."""
        if not self.scan.has_surface:
            return np.zeros(self.scan.shape[:2], np.float32)

        def compute() -> Floats:
            detected = self._mended(progress)
            lost = (detected["depth"] < 0) | detected["saturated"]
            return np.where(lost, np.nan, detected["depth"]).astype(np.float32)

        found = self._remember(compute, progress, "surface", stored=False)
        points = self.corrections.surface
        if not points:
            return found
        return self._remember(
            lambda: corrected_surface(self.volume, found, points, progress),
            progress,
            "corrected surface",
            points,
        )

    def _detected(self, progress: Progress) -> Array:
        if not self.scan.has_surface:
            return np.zeros(self.scan.shape[:2], SURFACE)
        return self._remember(lambda: detect_surface(self.volume, progress), progress, "detected")

    def stand_ins(self, progress: Progress = SILENT) -> Ints:
        """Return the (y, x, 2) steps to the neighbours that are read in place of lost A-lines."""

        def compute() -> Ints:
            detected = self._detected(progress)
            return stand_ins((detected["depth"] >= 0) | self.literal, detected["saturated"])

        return self._remember(compute, progress, "stand-ins", stored=False)

    def _mended(self, progress: Progress) -> Array:
        """Return what was detected of each A-line, or of the one that stands in for it."""

        def compute() -> Array:
            detected, source = self._detected(progress), self.stand_ins(progress)
            if not source.any():
                return detected
            y, x = np.nonzero(source[..., 0] | source[..., 1])
            mended = detected.copy()
            mended[y, x] = detected[y + source[y, x, 0], x + source[y, x, 1]]
            return mended

        return self._remember(compute, progress, "mended", stored=False)

    def gains(self, progress: Progress = SILENT) -> Ints:
        """Return the codes that are added to each B-scan to give all the same gain."""

        def compute() -> Ints:
            detected = self._detected(progress.part(0, 0.9))
            if self.literal or not detected["depth"].any():
                return np.zeros(len(detected), np.int16)
            sound = (detected["depth"] >= 0) & ~detected["saturated"]
            surface = np.where(sound, detected["depth"], np.nan)
            return gain_steps(self.volume, surface, progress.part(0.9, 1))

        return self._remember(compute, progress, "gains")

    def repaired(self, progress: Progress = SILENT) -> CodedVolume:
        """Return the volume that every map reads: of even gain, with lost A-lines filled in."""
        return self.volume.repaired(Repairs(self.gains(progress), self.stand_ins(progress)))

    def doubtful(self, progress: Progress = SILENT) -> Mask:
        """Return the (y, x) places where the surface may be wrong and nobody has corrected it."""
        detected = self._mended(progress)
        return np.asarray(detected["doubtful"] & (self._depths(progress) == detected["depth"]))

    def dropped(self, progress: Progress = SILENT) -> Mask:
        """Return which B-scans were lost, and are read from their neighbours."""
        filled = np.count_nonzero(self.stand_ins(progress)[..., 0], axis=1)
        return np.asarray(filled > np.isfinite(self.surface(progress)).sum(axis=1) / 2)

    def saturated(self, progress: Progress = SILENT) -> Mask:
        """Return the (y, x) A-lines that saturation has left without a signal."""
        return np.asarray(self._detected(progress)["saturated"])

    def _clear_starts(self, progress: Progress) -> Ints:
        """Return each A-line's first sample beneath the surface's glare."""
        starts = self._starts(progress) + self._mended(progress)["glare"]
        return np.asarray(np.minimum(starts, self.scan.shape[2] - 1))

    def _runs(self, rows: slice, columns: slice, depth: int, progress: Progress) -> Bytes:
        """Return repaired, flattened codes without glare."""
        starts, glare = self._starts(progress), self._mended(progress)["glare"][rows, columns]
        deep = max(depth, 2 * int(glare.max()))
        runs = self.repaired(progress).flattened(rows, starts[rows, columns], deep, columns)
        return without_glare(runs, glare, depth)

    def _starts(self, progress: Progress = SILENT) -> Ints:
        key = ("starts", self.corrections.surface)
        return self._remember(
            lambda: first_samples(self._depths(progress)), progress, *key, stored=False
        )

    def tissue(self, progress: Progress = SILENT) -> Mask:
        """Return which (y, x) positions hold tissue."""
        if self.scan.kind is ScanKind.BSCAN:
            return np.asarray(self.image_tissue(progress).any(axis=0, keepdims=True))
        return self._mask(progress)

    def image_tissue(self, progress: Progress = SILENT) -> Mask:
        """Return which pixels of a single image hold tissue; (z, x) for a B-scan."""
        return self._mask(progress)

    def _mask(self, progress: Progress) -> Mask:
        def compute() -> Mask:
            key = ("tissue", self.corrections.surface)
            found = self._remember(lambda: self._find_tissue(progress), progress, *key)
            return tissue.painted(found, self.corrections.strokes)

        return self._remember(compute, progress, "painted", self.corrections, stored=False)

    def _find_tissue(self, progress: Progress) -> Mask:
        surface, depth = self._depths(progress.part(0, 0.8)), self.depth_px(tissue.MASK_DEPTH_UM)
        volume, starts = self.repaired(progress.quiet()), self._clear_starts(progress)
        found = tissue.find_tissue(volume, surface, starts, depth, progress.part(0.8, 1))
        return found[::-1].copy() if volume.mirrored else found

    def image(self) -> Bytes:
        """Return a single image as (rows, columns, 1 or 3), on the fixed grey scale."""
        key = ("image", self._standard, self._matched)
        return self._remember(lambda: self._picture(self._standard), SILENT, *key, stored=False)

    def _picture(self, standard: Linear) -> Bytes:
        if self.scan.kind is ScanKind.VOLUME:
            raise NotApplicableError(f"{self.scan.name} is a volume, not a single image.")
        if self.scan.colour is not None:
            return standard.to_bytes(self.scan.colour).view()
        grey = self._grey_of_codes.then(standard).to_bytes(self._codes(ALL))
        return np.ascontiguousarray(grey.T if self.scan.kind is ScanKind.BSCAN else grey)

    def _codes(self, key: object) -> Bytes:
        codes = self.volume.levels.encode(np.asarray(self.scan.data[key]))
        return codes[..., ::-1] if self.volume.turned else codes

    def bscan(self, y: int) -> Bytes:
        """Return one B-scan as (z, x) grey levels. It does not wait for the surface."""
        return np.ascontiguousarray(self._grey.to_bytes(self._codes(y)).T)

    def enface(self, depth_px: int, progress: Progress = SILENT) -> Bytes:
        """Return the (y, x) grey levels at so many samples below the surface; 0 past the scan."""
        depths = self._starts(progress) + depth_px
        inside = np.clip(depths, 0, self.scan.shape[2] - 1)
        return np.asarray(
            self._grey.to_bytes(self.repaired(progress).at(inside, progress)) * (inside == depths)
        )

    def stack(
        self, rows: slice, columns: slice, depths_px: Ints, progress: Progress = SILENT
    ) -> Bytes:
        """Return flattened en-face slices of a box as (rows, columns, slices) grey levels."""
        depths, table = np.asarray(depths_px), self._grey.to_bytes(np.arange(256, dtype=np.uint8))
        ys, xs = range(self.scan.shape[0])[rows], range(self.scan.shape[1])[columns]
        result = np.empty((len(ys), len(xs), len(depths)), np.uint8)
        self.repaired(progress)

        def work(block: slice) -> None:
            part = slice(ys[block].start, ys[block].stop, ys.step)
            runs = self._runs(part, columns, int(depths.max()) + 1, progress.quiet())
            pick_levels(np.ascontiguousarray(runs), depths.astype(np.uint32), table, result[block])

        thread_map(work, blocks(len(ys), self.volume.slabs()[0].stop), progress.quiet())
        return result

    def layers(self, edges_px: Ints, progress: Progress = SILENT) -> Floats:
        """Return (y, x, layer): the mean grey level between each pair of depths below the surface.

        An empty layer takes the sample at its top. Past the scan's end, its last sample repeats.
        """
        edges = np.asarray(edges_px, np.uint32)
        self.repaired(progress.part(0, 0.7))

        def work(rows: slice) -> Floats:
            runs = self._runs(rows, ALL, int(edges[-1]) + 1, progress.quiet())
            means = np.empty((*runs.shape[:2], len(edges) - 1), np.float32)
            layer_means(np.ascontiguousarray(runs), edges, means)
            return self._grey(means)

        return self.volume.gather(work, progress.part(0.7, 1), "Reading below the surface")

    def signal(self, ys: slice, depth_px: int, progress: Progress = SILENT) -> Floats:
        """Return flattened B-scans as (y, depth, x), in dB if known and else in grey levels.

        Samples past the scan's end, and A-lines without a surface, are NaN.
        """
        starts = self._starts(progress)[ys]
        values = (self.volume.levels.db or self._grey)(self._runs(ys, ALL, depth_px, progress))
        values[starts[..., None] + np.arange(depth_px) >= self.scan.shape[2]] = np.nan
        values[np.isnan(self.surface(progress)[ys])] = np.nan
        return np.ascontiguousarray(values.transpose(0, 2, 1))

    def _require_depth(self) -> None:
        if self.scan.shape[2] == 1:
            raise NotApplicableError(f"{self.scan.name} is one en-face image and has no depth.")

    def multilayer(
        self, settings: MultilayerSettings = _MULTILAYER, progress: Progress = SILENT
    ) -> Floats:
        """Return (y, x, 3): first intensity, half-intensity depth and standard deviation.

        The first and third are grey levels and the second is in ``depth_unit``, or NaN where the
        signal never falls that far. A-lines without a surface are otherwise 0.
        """
        self._require_depth()

        def compute() -> Floats:
            volume, depth = self.repaired(progress.part(0, 0.7)), self.depth_px(settings.depth_um)
            starts = self._clear_starts(progress)
            codes = describe_alines(volume, starts, depth, settings, progress.part(0.7, 1))
            if self.literal:
                read = np.minimum(self.scan.shape[2] - starts, depth)
                codes[..., 1] = np.where(np.isnan(codes[..., 1]), read, codes[..., 1])
            else:
                found = np.isfinite(self.surface(progress))
                for channel in (0, 2):
                    codes[..., channel] = without_stripes(codes[..., channel], found)
            return codes

        codes = self._remember(compute, progress, "multilayer", self.corrections.surface, settings)
        grey, step = self._grey, depth_step_um(self.scan.description) or 1.0
        descriptor: Floats = codes * np.array([grey.gain, step, grey.gain], np.float32)
        descriptor[..., 0] = np.clip(descriptor[..., 0] + grey.offset, 0, 255)
        descriptor[np.isnan(self.surface(progress))] = (0, 0 if self.literal else np.nan, 0)
        return descriptor

    def composite(
        self, settings: MultilayerSettings = _MULTILAYER, progress: Progress = SILENT
    ) -> Bytes:
        """Return the multilayer descriptor as RGB, each channel on its fixed scale."""
        known = self.scan.spacing.z is not None
        depth = settings.depth_um if known else settings.depth_um / NOMINAL_STEP_UM
        key = ("composite", self.corrections.surface, settings, self._standard, self._matched)

        def compute() -> Bytes:
            composite = to_composite(self.multilayer(settings, progress), depth)
            composite[np.isnan(self.surface(progress))] = 0
            return composite

        return self._remember(compute, progress, *key, stored=False)

    def attenuation(
        self, settings: AttenuationSettings = _ATTENUATION, progress: Progress = SILENT
    ) -> Floats:
        """Return the (y, x) scattering coefficient in mm⁻¹; NaN where no fit is valid."""
        require_calibration(self.scan)

        def compute() -> Floats:
            return self.beer_model(settings, progress.part(0, 0.6)).map(progress.part(0.6, 1))

        return self._remember(compute, progress, "attenuation", self.corrections, settings)

    def epithelium(self, progress: Progress = SILENT) -> Ints:
        """Return the (y, x) thickness in samples of a surface layer; 0 where none stands out."""
        require_calibration(self.scan)

        def compute() -> Ints:
            starts, glare = self._starts(progress), self._mended(progress)["glare"]
            return epithelium_thickness(self.repaired(progress), starts, glare, progress)

        return self._remember(compute, progress, "epithelium", self.corrections.surface)

    def beer_model(
        self, settings: AttenuationSettings = _ATTENUATION, progress: Progress = SILENT
    ) -> BeerModel:
        """Return what fits Beer's law to this scan's A-lines."""
        require_calibration(self.scan)
        if (model := self._model) is not None and model.settings == settings:
            return model
        mask = self.tissue(progress.part(0, 0.8)) & np.isfinite(self.surface(progress))
        starts = self._starts(progress)
        layer = self.epithelium(progress.part(0.8, 1)) if settings.epithelium else 0 * starts
        glare = self._mended(progress)["glare"]
        layer = np.maximum(layer, glare * (glare > LEAST_GLARE))
        self._model = model = BeerModel(self.repaired(progress), starts, layer, mask, settings)
        return model

    def aline(
        self,
        y: int,
        x: int,
        settings: MultilayerSettings = _MULTILAYER,
        progress: Progress = SILENT,
    ) -> ALine:
        """Return one A-line with its polynomial fit and half-intensity depth."""
        self._require_depth()
        levels, step = self.volume.levels, depth_step_um(self.scan.description) or 1.0
        codes = self.repaired(progress).read(slice(y, y + 1), slice(x, x + 1))[0, 0]
        shown, start = levels.db or self._grey, int(self._clear_starts(progress)[y, x])
        depths = (np.arange(len(codes)) - self._starts(progress)[y, x]) * step
        fit: Floats = np.zeros(0, np.float32)
        half = np.nan
        if np.isfinite(self.surface(progress)[y, x]):
            run = codes[start : start + self.depth_px(settings.depth_um)]
            fit, half = fit_run(run, levels, settings)
        unit = "dB" if levels.db else "grey level"
        fit_depths = depths[start : start + len(fit)]
        return ALine(
            depths, shown(codes), fit_depths, shown(fit), half * step, self.depth_unit, unit
        )
