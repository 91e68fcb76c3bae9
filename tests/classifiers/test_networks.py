from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from sklearn.metrics import roc_auc_score

from napari_octclf.classifiers.base import TrainingSet
from napari_octclf.classifiers.networks import Cnn3d, ConvLstm, RandomVgg, TunedVgg, Vgg
from napari_octclf.core.errors import Cancelled, NotApplicableError, OctclfError
from napari_octclf.core.progress import Progress
from napari_octclf.evaluation.heldout import balanced_weights
from tests.features.real_weights import real_weights

torch = pytest.importorskip("torch")

from napari_octclf.classifiers.network_training import (  # noqa: E402
    BidirectionalConvLstm,
    stopping_windows,
)


def sequences(labels, seed=0, slices=3, side=32):
    """Textures of equal mean and variance, whose grain grows with the class number."""
    random = np.random.default_rng(seed)
    noise = random.normal(size=(len(labels), slices, 1, side, side))
    grains = [
        gaussian_filter(n, 0.6 + 2.5 * k, axes=(2, 3)) for n, k in zip(noise, labels, strict=True)
    ]
    return (
        np.array([128 + 30 * (g - g.mean()) / g.std() for g in grains])
        .clip(0, 255)
        .astype(np.uint8)
    )


def vectors(labels, seed=0):
    noise = np.random.default_rng(seed).normal(size=(len(labels), 3, 12))
    return (noise + 2 * np.eye(12)[labels][:, None]).astype(np.float32)


def training_set(features, labels, patients=None):
    patients = np.arange(len(labels)) if patients is None else patients
    weights = balanced_weights(labels, patients)
    return TrainingSet(features, labels, patients, weights, labels.max() + 1)


@pytest.mark.parametrize("network", [ConvLstm(epochs=8), Cnn3d(epochs=12)])
def test_a_network_learns_a_texture_from_unequal_classes(network):
    labels, new = np.repeat([0, 1], [24, 8]), np.arange(20) % 2
    weights = network.fit(training_set(sequences(labels), labels))
    windows = sequences(new, seed=1)
    probabilities = network.predict(weights, windows)
    assert roc_auc_score(new, probabilities[:, 1]) > 0.95
    np.testing.assert_allclose(probabilities, network.slice_scores(weights, windows).mean(axis=1))
    np.testing.assert_allclose(probabilities[:1], network.predict(weights, windows[:1]), atol=1e-5)


def test_the_vgg_head_learns_three_classes_and_nothing_from_shuffled_labels():
    labels, network = np.arange(150) % 3, Vgg(dropout=0.1)
    training, new = training_set(vectors(labels), labels), vectors(labels, seed=1)
    assert (network.predict(network.fit(training), new).argmax(axis=1) == labels).mean() > 0.9
    shuffled = replace(training, labels=np.random.default_rng(0).permutation(labels))
    assert network.predict(network.fit(shuffled), new).max(axis=1).mean() < 0.5


def test_a_seed_repeats_exactly_even_beside_other_fits():
    labels = np.arange(10) % 2
    training = training_set(sequences(labels), labels)
    with ThreadPoolExecutor(3) as pool:
        one, again, other = pool.map(
            Cnn3d(epochs=1).fit, [replace(training, seed=s) for s in (1, 1, 2)]
        )
    assert all((one[name] == again[name]).all() for name in one)
    assert (one["decode.weight"] != other["decode.weight"]).all()


@given(st.lists(st.tuples(st.integers(0, 14), st.integers(0, 2)), max_size=60), st.integers(0, 9))
def test_stopping_takes_whole_patients_and_leaves_every_class_to_train_on(windows, seed):
    patients, labels = np.array([(0, 0), (1, 1), (2, 2), *windows]).T
    training = training_set(np.zeros(len(labels)), labels, patients)
    stops = stopping_windows(training, np.random.default_rng(seed))
    assert not set(patients[stops]) & set(patients[~stops])
    assert set(labels[~stops]) == {0, 1, 2}
    assert set(labels[stops]) in ({0, 1, 2}, set())


def test_the_stopping_patients_are_never_trained_on():
    labels = np.arange(20) % 2
    training = training_set(vectors(labels), labels)
    stops = stopping_windows(training, np.random.default_rng(training.seed))
    assert stops.sum() == 4
    changed = replace(training, features=training.features + 9 * stops[:, None, None])
    one, other = (Vgg(epochs=1).fit(each) for each in (training, changed))
    assert all((one[name] == other[name]).all() for name in one)


def test_training_stops_early_and_keeps_its_best_epoch():
    labels, losses = np.arange(20) % 2, []
    training = training_set(vectors(np.zeros(20, int)), labels)
    network = Vgg(epochs=200, patience=3, learning_rate=0.02)
    weights = network.fit(training, Progress(on_partial=losses.append))
    assert [loss.epoch for loss in losses] == list(range(1, len(losses) + 1))
    assert len(losses) < 30
    assert losses[-1].training < losses[0].training
    best = network.but(epochs=len(losses) - 3).fit(training)
    assert all((weights[name] == best[name]).all() for name in best)


def test_cancel_stops_training_within_the_epoch():
    labels, losses = np.arange(10) % 2, []
    progress = Progress(on_partial=lambda loss: (losses.append(loss), progress.stop.set()))
    with pytest.raises(Cancelled):
        Vgg().fit(training_set(vectors(labels), labels), progress)
    assert len(losses) == 1


def test_on_single_pixels_the_convolutional_lstm_is_pytorchs_lstm():
    ours, theirs = (
        BidirectionalConvLstm(3, 5),
        torch.nn.LSTM(3, 5, batch_first=True, bidirectional=True),
    )
    # PyTorch's gates are input, forget, cell, output. Ours end with output, cell.
    order = torch.arange(20).reshape(4, 5)[[0, 1, 3, 2]].ravel()
    with torch.no_grad():
        for half, suffix in enumerate(("l0", "l0_reverse")):
            rows = 20 * half + order
            getattr(theirs, f"weight_ih_{suffix}")[:] = ours.from_input[0].weight[rows, :, 1, 1]
            getattr(theirs, f"weight_hh_{suffix}")[:] = ours.from_state.weight[rows, :, 1, 1]
            getattr(theirs, f"bias_ih_{suffix}")[:] = ours.from_input[0].bias[rows]
            getattr(theirs, f"bias_hh_{suffix}")[:] = torch.arange(20) // 5 == 1
        sequence = torch.sin(torch.arange(36.0)).reshape(2, 6, 3)
        found = ours(sequence[..., None, None])[..., 0, 0]
        np.testing.assert_allclose(found, theirs(sequence)[0], atol=1e-6)


@pytest.mark.parametrize(
    "network",
    [
        ConvLstm(blocks=2, pooled_px=None, learning_rate=0.001, batch=2, epochs=1),
        Cnn3d(pooled_px=None, batch=2, epochs=1),
        Cnn3d(pooled_px=3, activation="relu", epochs=1),
    ],
)
def test_the_papers_settings_run_on_any_size_and_without_stopping_patients(network):
    labels = np.arange(3)
    windows = sequences(labels, side=45)
    probabilities = network.predict(network.fit(training_set(windows, labels)), windows)
    assert probabilities.shape == (3, 3)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)


def test_fine_tuning_starts_from_imagenet_and_stores_only_the_blocks_that_it_trains():
    from safetensors import safe_open

    with safe_open(real_weights("vgg16"), "np") as file:
        imagenet = file.get_tensor("features.24.weight")
    labels, network = np.arange(2), TunedVgg(frozen_blocks=4, epochs=1)
    windows = sequences(labels, slices=1)
    weights = network.fit(training_set(windows, labels))
    kernels = [value for value in weights.values() if value.ndim == 4]
    assert len(kernels) == 3
    assert 0 < np.abs(kernels[0] - imagenet).max() < 1e-3
    assert network.predict(weights, windows).shape == (2, 2)


def test_vgg16_learns_from_random_weights():
    labels, network = np.arange(12) % 2, RandomVgg(epochs=2, batch=4)
    weights = network.fit(training_set(sequences(labels, slices=1), labels, labels))
    # The published number of parameters in VGG16's thirteen convolutions, less two colours' worth.
    assert sum(w.size for n, w in weights.items() if "body" in n) == 14_714_688 - 2 * 64 * 9
    found = network.predict(weights, sequences(labels, seed=1, slices=1))[:, 1]
    assert found[labels == 1].mean() > found[labels == 0].mean() + 0.05


def test_plain_messages_for_single_images_and_for_weights_of_another_network():
    labels = np.arange(4) % 2
    with pytest.raises(NotApplicableError, match="two slices"):
        ConvLstm().fit(training_set(sequences(labels, slices=1), labels))
    weights = Vgg(epochs=1).fit(training_set(vectors(labels), labels))
    with pytest.raises(OctclfError, match="Train the model again"):
        Cnn3d().predict(weights, sequences(labels))
