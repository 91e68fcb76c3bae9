"""A small U-Net (Ronneberger et al. 2015): how it reads a picture, and one step of its training."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from napari_octclf.classifiers import convolution as maps
from napari_octclf.classifiers.base import Weights
from napari_octclf.core.arrays import Floats
from napari_octclf.core.errors import OctclfError

# Convolutions follow their orthogonalised momentum (Muon; Jordan et al. 2024), which needs a third
# of Adam's steps here. The few other numbers follow Adam.
_MUON_RATE, _MUON_MOMENTUM, _ADAM_RATE = 0.05, 0.85, 0.02
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
# How much of each batch goes into the running means and variances that a finished network keeps.
_MEMORY = 0.03


def _ringed(shape: Sequence[int], channels: int) -> Floats:
    return np.zeros((*shape[:3], channels), np.float32)


def _require(sound: bool) -> None:
    """The kernels trust the shapes that they are given, and a model file may come from anywhere."""
    if not sound:
        raise OctclfError("This model's network is damaged. Use another copy, or train it again.")


def _along(like: Floats, values: Floats) -> Floats:
    """Repeat a value for each channel along a row's inside."""
    return np.tile(values.astype(np.float32), like.shape[2] - 2)


def _halved(values: Floats, factor: float) -> Floats:
    images, rows, columns, channels = values.shape
    out = _ringed((images, rows // 2 + 1, columns // 2 + 1), channels)
    maps.shrink(values, factor, out)
    return out


def _packed(pictures: Floats, stem: int) -> Floats:
    """Return ringed maps in which each ``stem`` × ``stem`` cells have become one's channels."""
    images, rows, columns, channels = pictures.shape
    out = _ringed((images, rows // stem + 2, columns // stem + 2), channels * stem**2)
    split = pictures.reshape(images, rows // stem, stem, columns // stem, -1).swapaxes(2, 3)
    out[:, 1:-1, 1:-1] = split.reshape(*split.shape[:3], -1)
    return out


def _unpacked(values: Floats, stem: int) -> Floats:
    images, rows, columns, _ = (inside := values[:, 1:-1, 1:-1]).shape
    split = inside.reshape(images, rows, columns, stem, -1).swapaxes(2, 3)
    return split.reshape(images, rows * stem, columns * stem, -1)


def _flow(layers: Sequence[Callable[[Floats], Floats]], values: Floats) -> Floats:
    """Two layers at each size on the way down. On the way up, one narrows what was found below, and
    one reads it together with what was seen at that size."""
    ahead, seen = iter(layers), list[Floats]()
    for _ in range((len(layers) + 2) // 4):
        values = next(ahead)(_halved(values, 0.25) if seen else values)
        seen.append(values := next(ahead)(values))
    for beside in seen[-2::-1]:
        joined, below = np.zeros_like(beside), next(ahead)(values)
        _require(below.shape[3] == beside.shape[3])
        maps.enlarge(below, 1.0, beside, joined)
        values = next(ahead)(joined)
    return values


def depth_of(weights: Weights) -> int:
    """Return how many sizes a network works at."""
    return (sum(name.startswith("kernel") for name in weights) + 2) // 4


def least_cells(weights: Weights) -> int:
    """Return the multiple that a picture's sides must be, and at least ``CELLS`` times."""
    return int(weights["stem"]) << (depth_of(weights) - 1)


def read(weights: Weights, pictures: Floats) -> Floats:
    """Return a finished network's outputs for (picture, row, column, channel)."""

    def layer(number: int, values: Floats) -> Floats:
        kernel, (gain, shift) = weights[f"kernel {number}"], weights[f"norm {number}"]
        _require(kernel.dtype == np.float32 and len(kernel) in (1, 3) and len(gain) == len(shift))
        _require(kernel.shape[1:] == (len(kernel), values.shape[3], len(gain)))
        _require(len(gain) % maps.LANES == 0)
        maps.convolve(values, np.ascontiguousarray(kernel), out := _ringed(values.shape, len(gain)))
        maps.activate(out, _along(out, gain), _along(out, shift), out)
        return out

    stem, layers = (
        int(weights["stem"]),
        [partial(layer, n) for n in range(4 * depth_of(weights) - 2)],
    )
    last = _flow(layers, _packed(pictures, stem))
    return _unpacked(last @ weights["head"][:-1] + weights["head"][-1], stem)


class Adam:
    """Numbers that follow their gradients (Kingma and Ba 2015)."""

    def __init__(self, values: Floats) -> None:
        self.values, self._steps = values.astype(np.float32), 0
        self._mean, self._square = np.zeros((2, *values.shape), np.float32)

    def follow(self, slopes: Floats, rate: float) -> None:
        self._steps += 1
        self._mean += 0.1 * (slopes - self._mean)
        self._square += 0.01 * (slopes**2 - self._square)
        size = _ADAM_RATE * rate * (1 - 0.99**self._steps) ** 0.5 / (1 - 0.9**self._steps)
        self.values -= size * self._mean / (np.sqrt(self._square) + 1e-8)


class _Layer:
    """A convolution, batch normalisation and a rectifier. It keeps room for one batch."""

    def __init__(self, side: int, ins: int, outs: int, rng: np.random.Generator) -> None:
        self.kernel = rng.standard_normal((side, side, ins, outs), np.float32)
        self.kernel *= outs**0.5 / np.linalg.norm(self.kernel)
        self._momentum = np.zeros((side * side * ins, outs), np.float32)
        self.norm = Adam(np.array([np.ones(outs), np.zeros(outs)]))
        self._running = np.zeros((3, outs))
        self._raw: Floats = np.empty(0, np.float32)
        self._out = self._back = self._raw

    def __call__(self, values: Floats) -> Floats:
        outs = self.kernel.shape[3]
        if not self._raw.size:
            self._raw, self._out = (_ringed(values.shape, outs) for _ in range(2))
            self._back = np.zeros_like(values)
        self._in = values
        maps.convolve(values, self.kernel, self._raw)
        self._mean, square = self._means(maps.sums, self._raw)
        variance = np.maximum(square - self._mean**2, 0) + 1e-5
        self._running += _MEMORY * ([self._mean, variance, np.ones(outs)] - self._running)
        self._scale = variance**-0.5
        gain, shift = _along(values, self._affine(self._mean, variance))
        maps.activate(self._raw, gain, shift, self._out)
        return self._out

    def _means(self, add: Callable[..., None], *values: Floats) -> Floats:
        images, rows, columns, outs = self._raw.shape
        add(*values, totals := np.zeros((2, (columns - 2) * outs), np.float32))
        return np.asarray(totals.reshape(2, -1, outs).mean(axis=1) / (images * (rows - 2)))

    def _affine(self, mean: Floats, variance: Floats) -> Floats:
        gain, shift = self.norm.values
        factor = gain / np.sqrt(variance)
        return np.array([factor, shift - mean * factor], np.float32)

    def finished(self) -> Floats:
        return self._affine(*self._running[:2] / self._running[2])

    def slopes(self, slopes: Floats, onward: bool = True) -> Floats:
        """Note the gradients that follow from its output's, and return its input's."""
        plain, weighted = self._means(maps.gate, slopes, self._out, self._raw)
        by_gain = (weighted - self._mean * plain) * self._scale
        factor = self.norm.values[0] * self._scale
        other = -factor * self._scale * by_gain
        factors = np.array([factor, other, -factor * plain - other * self._mean])
        maps.mix(slopes, self._raw, _along(slopes, factors))
        self.norm_slopes = np.array([by_gain, plain]) * self._raw[:, 2:, 2:, 0].size
        self.kernel_slopes = maps.weight_slopes(self._in, slopes, len(self.kernel))
        if onward:
            maps.convolve(slopes, self.kernel[::-1, ::-1].swapaxes(2, 3).copy(), self._back)
        return self._back

    def follow(self, rate: float) -> None:
        self.norm.follow(self.norm_slopes, rate)
        slopes = self.kernel_slopes.reshape(self._momentum.shape)
        self._momentum *= _MUON_MOMENTUM
        self._momentum += slopes
        step = slopes + _MUON_MOMENTUM * self._momentum
        step /= np.linalg.norm(step) + 1e-12
        for _ in range(3):
            gram, (a, b, c) = step.T @ step, _NEWTON_SCHULZ
            step = a * step + step @ (b * gram + c * gram @ gram)
        self.kernel -= _MUON_RATE * rate * step.reshape(self.kernel.shape)
        self.kernel *= self.kernel.shape[3] ** 0.5 / np.linalg.norm(self.kernel)


class Learner:
    """A network in training. Every batch has the same shape, and ``widths`` are multiples of 16."""

    def __init__(
        self,
        channels: int,
        stem: int,
        widths: Sequence[int],
        outputs: int,
        rng: np.random.Generator,
    ) -> None:
        self._stem, self.layers = stem, list[_Layer]()
        for ins, outs in pairwise([channels * stem**2, *widths]):
            self.layers += [_Layer(3, ins, outs, rng), _Layer(3, outs, outs, rng)]
        for ins, outs in pairwise(widths[::-1]):
            self.layers += [_Layer(1, ins, outs, rng), _Layer(3, outs, outs, rng)]
        self._head = Adam(0.05 * rng.standard_normal((widths[0] + 1, outputs * stem**2)))

    def __call__(self, pictures: Floats) -> Floats:
        self._last = _flow(self.layers, _packed(pictures, self._stem))
        head = self._head.values
        return _unpacked(self._last @ head[:-1] + head[-1], self._stem)

    def learn(self, slopes: Floats, rate: float) -> None:
        """Take a step, given the loss's gradient at the last outputs. ``rate`` is 0 to 1."""
        flat = _packed(slopes, self._stem)
        flat = flat.reshape(-1, flat.shape[3])
        by_head = [*self._last.reshape(len(flat), -1).T @ flat, np.ones(len(flat), "f4") @ flat]
        slopes = (flat @ self._head.values[:-1].T).reshape(self._last.shape)
        behind, beside = reversed(self.layers), []
        for _ in range((len(self.layers) - 2) // 4):
            beside.append(next(behind).slopes(slopes))
            slopes = next(behind).slopes(_halved(beside[-1], 1.0))
        for joined in beside[::-1]:
            slopes = next(behind).slopes(slopes)
            maps.enlarge(next(behind).slopes(slopes), 0.25, joined, joined)
            slopes = joined
        self.layers[0].slopes(self.layers[1].slopes(slopes), onward=False)
        self._head.follow(np.array(by_head), rate)
        for layer in self.layers:
            layer.follow(rate)

    def resume(self, weights: Weights) -> None:
        """Start from a finished network of the same shape."""
        for number, layer in enumerate(self.layers):
            layer.kernel[:] = weights[f"kernel {number}"]
            layer.norm.values[:] = weights[f"gains {number}"]
        self._head.values[:] = weights["head"]

    def finished(self) -> Weights:
        return {
            "stem": np.array(self._stem),
            "head": self._head.values,
            **{f"kernel {n}": each.kernel for n, each in enumerate(self.layers)},
            **{f"gains {n}": each.norm.values for n, each in enumerate(self.layers)},
            **{f"norm {n}": each.finished() for n, each in enumerate(self.layers)},
        }
