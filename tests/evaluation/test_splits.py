import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from napari_octclf.evaluation.heldout import balanced_weights, make_folds, settle


def cohort(seed, n_patients):
    rng = np.random.default_rng(seed)
    patients = np.repeat(rng.permutation(1000)[:n_patients], rng.integers(1, 5, n_patients))
    return patients, np.unique(rng.integers(0, 3, len(patients)), return_inverse=True)[1]


@given(st.integers(0, 999), st.integers(4, 90))
def test_every_patient_is_held_out_exactly_once(seed, n_patients):
    patients, labels = cohort(seed, n_patients)
    folds = make_folds(patients, labels, seed=seed)
    assert len(folds) == min(n_patients, 5)
    assert sorted(np.concatenate([fold.held_out for fold in folds])) == sorted(set(patients))


@given(st.integers(0, 999))
def test_a_class_of_two_patients_is_never_held_out_whole(seed):
    patients, labels = np.arange(60), np.r_[np.zeros(58, int), 1, 1]
    for protocol, share in (("ten-folds", 6), ("two-thirds", 20)):
        for fold in make_folds(patients, labels, protocol, repeats=3, seed=seed):
            assert len(fold.held_out) == share
            assert set(labels[~fold.tests(patients)]) == {0, 1}


@given(st.integers(0, 999))
def test_classes_weigh_the_same_and_so_do_the_patients_in_a_class(seed):
    patients, labels = cohort(seed, 12)
    weights = balanced_weights(
        patients, labels, np.random.default_rng(seed).uniform(1, 5, len(labels))
    )
    for label in set(labels):
        own = labels == label
        totals = [weights[own & (patients == each)].sum() for each in set(patients[own])]
        np.testing.assert_allclose(totals, len(labels) / len(set(labels)) / len(totals))


def test_many_pictures_with_one_label_each_get_the_released_folds():
    assert (settle("default", 140, 295), settle("default", 10, 323)) == (
        "ten-folds",
        "leave-one-out",
    )
    assert {settle("default", 140), settle("default", 10, 20)} == {"five-folds"}
    assert settle("five-folds", 140, 295) == "five-folds"
