"""A small network that classifies each pixel from its filters, and goes back for its mistakes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import Field
from scipy.special import softmax

from napari_octclf.classifiers.base import Classifier, TrainingSet, Weights
from napari_octclf.core.arrays import Array, Floats, Ints, Mask
from napari_octclf.core.kernels import vector_kernel
from napari_octclf.core.parallel import blocks
from napari_octclf.core.progress import SILENT, Progress

_HIDDEN = (48, 24)
# Half the examples are shown as if from a brighter or duller scan: SDs of gain and of grey level.
# A volume's levels are in dB, in which a gain is an offset.
_PICTURE_CHANGES, _VOLUME_CHANGES = (0.25, 6.0), (0.05, 12.0)
# Noise on every input, in its SDs, so that no fine detail of a few patients is relied on.
_NOISE = 0.2
# A background pixel that is called right is still drawn this often, against one called wrong.
_EASY = 0.03
# The learning rate times the rounds: a short fit takes longer steps.
_RATES = 0.024
_BLOCK = 1024


@dataclass(frozen=True, eq=False, kw_only=True)
class PixelSet(TrainingSet):
    """Pixels, drawn in proportion to ``weights``.

    ``revisit`` marks the background, of which the pixels called wrong are drawn most. ``levels``
    marks the features that rise with brightness, and ``broad`` those that describe tissue rather
    than a spot. One network is fitted to each of ``views``, which mark features too.
    """

    revisit: Mask
    levels: Mask
    broad: Mask
    views: tuple[Mask, ...]
    volume: bool


class PixelNetwork(Classifier):
    """Its weights hold one or more networks, whose log-odds are averaged."""

    name = "pixel-network"
    title = "Pixel network"
    takes = "pixels"

    rounds: int = Field(8, ge=1, le=100, title="Rounds", description="Each draws new pixels.")
    pixels: int = Field(30_000, ge=3000, le=1_000_000, title="Most pixels in a round")

    def fit(self, training: TrainingSet, progress: Progress = SILENT) -> Weights:
        assert isinstance(training, PixelSet)
        rng = np.random.default_rng(training.seed)
        views = progress.steps(training.views)
        return self.joined([self._fit_one(training, used, rng, step) for used, step in views])

    def _fit_one(
        self, training: PixelSet, used: Mask, rng: np.random.Generator, progress: Progress
    ) -> Weights:
        from sklearn.neural_network import MLPClassifier

        count = int(np.clip(np.count_nonzero(training.weights) / 4, 3000, self.pixels))
        centre, whiten = whitening(
            as_shown(training, _draw(training.weights, 8000, rng), rng), used
        )
        network = MLPClassifier(
            _HIDDEN,
            alpha=0.01,
            batch_size=min(count // 32, 256),
            learning_rate_init=_RATES / self.rounds,
            shuffle=False,
            random_state=training.seed,
        )
        rounds: list[Weights] = []
        for _ in progress.steps(range(self.rounds)):
            rows = _draw(training.weights, count, rng)
            if rounds and (again := training.revisit[rows]).any():
                rows[again] = self._mistakes(rounds[-1], training, int(again.sum()), rng)
            inputs = (as_shown(training, rows, rng) - centre) @ whiten
            inputs += _NOISE * rng.standard_normal(inputs.shape, np.float32)
            network.partial_fit(inputs, training.labels[rows], classes=range(training.n_classes))
            rounds.append(_layers(network.coefs_, network.intercepts_, centre, whiten))
        # The mean of the later rounds' weights is steadier than the last round's.
        later = rounds[len(rounds) // 2 :]
        mean = {name: np.mean([each[name] for each in later], axis=0) for name in later[0]}
        return {**mean, "broad": np.flatnonzero(training.broad)[None]}

    def _mistakes(
        self, weights: Weights, training: PixelSet, count: int, rng: np.random.Generator
    ) -> Ints:
        rows = _draw(training.weights * training.revisit, 4 * count, rng)
        right = self.predict(weights, training.features[rows])[
            range(len(rows)), training.labels[rows]
        ]
        return rows[_draw(1 + _EASY - right, count, rng)]

    def predict(self, weights: Weights, features: Array) -> Floats:
        return np.asarray(softmax(self.log_odds(weights, features).T.copy(), axis=0).T)

    def log_odds(self, weights: Weights, features: Array) -> Floats:
        """Return (pixel, class) log-probabilities, up to a constant for each pixel."""
        scores = np.empty((len(features), weights["bias 2"].shape[-1]), np.float32)
        bias = weights["bias 2"].mean(axis=0).T
        for rows in blocks(len(features), _BLOCK):
            values = weights["layer 2"].mT @ self.hidden(weights, features[rows]).mT
            scores[rows] = (values.mean(axis=0) + bias).T
        return scores

    @staticmethod
    def hidden(weights: Weights, features: Array) -> Floats:
        """Return the last hidden layer, as (network, pixel, unit): what each pixel looks like."""
        # Pixels run along the last axis, so that each step works on long rows.
        first = weights["layer 0"].mT
        values = np.concatenate(first) @ features.astype(np.float32, copy=False).T
        _rectify(values := values.reshape(*first.shape[:2], len(features)), weights["bias 0"])
        _rectify(values := weights["layer 1"].mT @ values, weights["bias 1"])
        return np.asarray(values.mT)

    def embed(self, weights: Weights, features: Array) -> Floats:
        return features[:, weights["broad"][0]].astype(np.float32)

    @staticmethod
    def widened(weights: Weights, groups: Ints) -> Weights:
        """Return weights that share each class's probability evenly among a group of classes."""
        last = {name: weights[name][..., groups] for name in ("layer 2", "bias 2")}
        last["bias 2"] -= np.log(np.bincount(groups)[groups]).astype(np.float32)
        return weights | last

    @staticmethod
    def joined(networks: Sequence[Weights]) -> Weights:
        """Return the weights of several networks as one classifier's."""
        return {name: np.concatenate([each[name] for each in networks]) for name in networks[0]}


@vector_kernel
def _rectify(values: Floats, biases: Floats) -> None:
    """Add each unit's bias to (network, unit, pixel) values, and raise what is below 0 to 0."""
    for network in range(values.shape[0]):
        for unit in range(values.shape[1]):
            row, bias = values[network, unit], biases[network, 0, unit]
            for pixel in range(len(row)):
                row[pixel] = max(row[pixel] + bias, np.float32(0))


def _draw(weights: Floats, count: int, rng: np.random.Generator) -> Ints:
    running = np.cumsum(weights, dtype=float)
    return rng.permutation(
        np.searchsorted(running, np.sort(rng.random(count)) * running[-1], "right")
    )


def as_shown(training: PixelSet, rows: Ints, rng: np.random.Generator) -> Floats:
    """Return some pixels' features, half of them as if from a brighter or duller scan."""
    gain, offset = rng.standard_normal((2, len(rows), 1), np.float32) * (
        rng.random((len(rows), 1)) < 0.5
    )
    spread = _VOLUME_CHANGES if training.volume else _PICTURE_CHANGES
    values = training.features[rows].astype(np.float32) * np.exp(spread[0] * gain)
    return np.asarray(values + spread[1] * offset * training.levels)


def whitening(values: Floats, used: Mask | None = None) -> tuple[Floats, Floats]:
    """Return the centre and matrix that make neighbouring scales nearly independent inputs."""
    used = np.ones(values.shape[1], bool) if used is None else used
    centre, gain = values.mean(axis=0), 1 / np.maximum(values.std(axis=0), 0.05)
    variances, axes = np.linalg.eigh(np.cov(((values - centre) * gain)[:, used].T))
    matrix = np.zeros((len(used), np.count_nonzero(used)), np.float32)
    matrix[used] = gain[used, None] * (axes / np.sqrt(variances + 0.1)) @ axes.T
    return centre, matrix


def _layers(
    matrices: list[Floats], biases: list[Floats], centre: Floats, whiten: Floats
) -> Weights:
    """Return one network with the whitening folded in, and an output for each class."""
    first = whiten @ matrices[0]
    matrices, biases = [first, *matrices[1:]], [biases[0] - centre @ first, *biases[1:]]
    if len(biases[2]) == 1:
        sides = np.array([0, 1], np.float32)
        matrices[2], biases[2] = matrices[2] * sides, biases[2] * sides
    return {
        **{f"layer {n}": np.array([each], np.float32) for n, each in enumerate(matrices)},
        **{f"bias {n}": np.array([[each]], np.float32) for n, each in enumerate(biases)},
    }
