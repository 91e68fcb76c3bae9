"""A scan is brought to the grey levels of a model's training scans."""

import numpy as np
import pytest
from PIL import Image

from benchmarks.phantoms import as_scan, exported, mean_signal, speckled_db, tilted
from napari_octclf.core.scan import Scan, ScanDescription, ScanKind, Spacing, SystemOptics
from napari_octclf.methods.pipeline import Pipeline
from napari_octclf.methods.presets import recipe_named
from napari_octclf.methods.profile import ScanProfile
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.optics.quality import AcquisitionRange
from napari_octclf.optics.system import stated_rolloff

SIGNAL = mean_signal(tilted(24, 128, top=60), 192, 3.0)
EDGES = np.array([0, 20, 60])
STEPS = Spacing(z=5 / 1.4, y=10, x=10)


def profile(**stated):
    return ScanProfile(kind=ScanKind.VOLUME, step_um=STEPS, indexed=True, **stated)


def unscaled(values):
    return PreparedScan(as_scan(values, scale=None, db_range=None))


def levels(prepared):
    return prepared.layers(EDGES).mean(axis=(0, 1))


@pytest.mark.parametrize(
    "save",
    [
        lambda db: exported(db, (-36, 54)),
        lambda db: exported(db, (-30, 90)),
        lambda db: ((db + 45) * 300).clip(0).astype("u2"),
        lambda db: 10 ** (db / 20),
    ],
)
def test_another_export_is_matched_to_unscaled_training_scans_by_its_noise(save):
    training = [unscaled(exported(speckled_db(SIGNAL, seed), (-30, 60))) for seed in range(3)]
    trained = AcquisitionRange.of([each.acquisition() for each in training])
    new = unscaled(save(speckled_db(SIGNAL, 9)))
    matched = profile(literal=False).match(new, trained)
    assert not matched.not_judged
    assert np.abs(levels(new) - levels(training[0])).max() > 8
    np.testing.assert_allclose(levels(matched.prepared), levels(training[0]), atol=3)


def test_a_little_more_noise_leaves_the_tissue_at_its_level():
    training = [PreparedScan(as_scan(speckled_db(SIGNAL, seed))) for seed in range(3)]
    trained = AcquisitionRange.of([each.acquisition() for each in training])
    noisy = PreparedScan(as_scan(speckled_db(SIGNAL + 1, 9)))
    matched = profile(literal=False, scaled=True).match(noisy, trained)
    assert not matched.not_judged
    assert "+3 dB" in matched.notes[0]
    np.testing.assert_allclose(levels(matched.prepared), levels(training[0]), atol=1.5)


def slab(mu, seed, optics=None):
    signal = mean_signal(tilted(24, 128, top=60), 192, mu, optics=optics)
    return PreparedScan(as_scan(speckled_db(signal, seed)))


@pytest.mark.parametrize(
    ("mu", "optics", "words"),
    [
        (5.6, None, ""),
        (2.0, None, ""),
        (4.5, SystemOptics(rolloff=stated_rolloff(20)), "fades faster"),
        (4.5, SystemOptics(focus_um=380, rayleigh_um=30), "focus or roll-off"),
    ],
)
def test_without_paraffin_another_focus_is_told_from_a_tumour_that_fills_the_field(
    mu, optics, words
):
    with_tumour = np.where(np.arange(128) < 40, 1.8, 4.5)
    training = [slab(each, seed) for seed, each in enumerate((4.0, with_tumour, 5.0))]
    trained = AcquisitionRange.of([each.acquisition() for each in training])
    assert trained.low.clear_fall is None
    why = profile(literal=False, scaled=True).match(slab(mu, 9, optics), trained).not_judged
    assert words in why if words else not why


def test_layers_that_lie_deeper_in_another_patient_are_not_taken_for_another_focus():
    def layered(top, seed):
        surface = tilted(24, 128, top=60)
        below = np.arange(192) - surface[..., None]
        signal = mean_signal(surface, 192, 3.0) * np.where(abs(below - top - 15) < 15, 10, 1)
        return PreparedScan(as_scan(speckled_db(signal, seed))).acquisition()

    trained = AcquisitionRange.of([layered(30, 0), layered(32, 1)])
    assert not trained.differences(layered(40, 2))


def test_a_stored_profile_that_does_not_say_reads_literally_and_advises_training_again():
    matched = profile(scaled=True).match(
        PreparedScan(as_scan(speckled_db(SIGNAL))), AcquisitionRange()
    )
    assert matched.prepared.literal
    assert "Train it again" in matched.notes[0]


def test_a_method_can_read_literally_whatever_the_profile_says():
    (method,) = recipe_named("ctsw").methods
    corrected = Pipeline(
        method=method, profile=profile(literal=False, scaled=True), window=(16, 16)
    )
    literal = corrected.but(method=method.but(levels="literal"))
    prepared = PreparedScan(as_scan(speckled_db(SIGNAL)))
    assert [each.open(prepared).prepared.literal for each in (corrected, literal)] == [False, True]
    assert literal.key != corrected.key


def test_a_resized_b_scan_without_spacing_is_withheld_and_a_cropped_one_is_not():
    def measured(picture):
        scan = Scan(np.asarray(picture)[None], ScanDescription(axes="zx"), "B-scan")
        return PreparedScan(scan).acquisition()

    *training, new = exported(speckled_db(SIGNAL, 0), (-30, 60))
    trained = AcquisitionRange.of([*map(measured, training)])
    for size in [(96, 64), (150, 100), (288, 192)]:
        why = trained.objection(measured(Image.fromarray(new).resize(size)))
        assert f"resized, with {size[1]} × {size[0]} pixels where they have 128 × 192" in why
    for kept in (new, new[:64], new[20:-20, 20:-20]):
        assert trained.objection(measured(kept)) == ""
