"""What U-Nets learn from, and that none learns from a patient whom it judges."""

import numpy as np

from napari_octclf.evaluation.heldout import deal
from napari_octclf.methods.scenes import UNKNOWN, Crops, Scene
from napari_octclf.methods.unet_fitting import fit_unets

SUSPICIOUS = np.array([False, True])


def scene(patient, side=40):
    rng, classes = np.random.default_rng(patient), np.zeros((side, side), np.int16)
    classes[10:18, 20:26], classes[:, :3] = 1, UNKNOWN
    cells = rng.normal(60, 1, (side, side, 2)) + 80 * (classes == 1)[..., None]
    return Scene(patient, cells.astype(np.float16), classes)


def test_labels_follow_their_cells_into_a_crop():
    batch = Crops([scene(1), scene(2)], SUSPICIOUS, True, np.random.default_rng(0)).batch(40, 48)
    for cells, classes in zip(batch.cells[..., 1], batch.classes, strict=True):
        np.testing.assert_array_equal(cells > 1.5 * cells.min(), classes == 1)
    np.testing.assert_array_equal(batch.worth == 0, batch.classes == UNKNOWN)
    assert (batch.classes == 1).any(axis=(1, 2)).mean() > 0.5


def test_a_large_scan_is_cut_down_and_keeps_its_lesion():
    tiles = scene(1, side=1000).within(100_000, SUSPICIOUS)
    assert 50_000 < sum(each.classes.size for each in tiles) <= 100_000
    assert sum((each.classes == 1).sum() for each in tiles) == 48


def test_a_network_is_shared_only_between_the_very_same_scenes():
    def kernels(*lessons, seed=0):
        scenes = [[scene(patient) for patient in each] for each in lessons]
        return [
            each["unet kernel 0"] for each in fit_unets(scenes, SUSPICIOUS, True, seed, steps=2)
        ]

    (first, other), (again,) = kernels([1, 2], [1, 3]), kernels([1, 2])
    assert again is first
    assert not np.array_equal(first, other)
    assert not np.array_equal(first, kernels([1, 2], seed=1)[0])


def test_the_inner_folds_of_five_folds_are_the_other_four():
    patients, labels = np.arange(3, 26), np.arange(23) % 3
    folds = deal(patients, labels, 5, np.random.default_rng(7))
    for fold in folds:
        kept = ~np.isin(patients, fold)
        inner = deal(patients[kept], labels[kept], 4, np.random.default_rng(7))
        assert {(*each,) for each in inner} == {(*each,) for each in folds if each is not fold}


def test_no_subtypes_are_named_unless_every_network_is_shown_each():
    other = Scene(3, scene(3).cells, np.where(scene(3).classes == 1, 2, 0).astype(np.int16))

    def outputs(*lessons):
        networks = fit_unets(lessons, np.array([False, True, True]), True, 0, steps=1)
        return [each["unet head"].shape[2] // 4 for each in networks]

    assert outputs([scene(1), other], [scene(2), other]) == [3, 3]
    assert outputs([scene(1), other], [scene(1), scene(2)]) == [1, 1]
