"""The networks in PyTorch: their layers, training them, and running them."""

import math
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.swa_utils import update_bn

from napari_octclf.classifiers.base import Loss, TrainingSet, Weights
from napari_octclf.core.arrays import Array, Floats, Ints, Mask
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.parallel import blocks
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.features.embedding import VGG_BLOCKS, read_trunk
from napari_octclf.features.pretrained import weights_file


def device() -> torch.device:
    """Return the graphics card (CUDA or MPS) if there is one, or else the processor."""
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


@contextmanager
def one_core() -> Iterator[None]:
    """Keep this thread's PyTorch work on one core, and leave other users of PyTorch alone.

    Folds, scans and batches already run side by side, and nested thread pools slow each other.
    """
    # PyTorch sets a thread's count when that thread first asks, which would undo the limit.
    torch.get_num_threads()
    with _openmp().limit(limits=1):
        yield


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


@cache
def _imagenet_vgg() -> dict[str, Tensor]:
    trunk = read_trunk(weights_file("vgg16"))
    return {name: torch.tensor(array, device=device()) for name, array in trunk.items()}


class ClippedElu(nn.Module):
    """An exponential linear unit that stays within ±1."""

    def forward(self, values: Tensor) -> Tensor:
        return functional.elu(values).clamp(max=1)


class DeepConv(nn.Conv2d):
    """A convolution that starts from He's weights. Under Keras's, a signal fades to nothing on its
    way through thirteen rectified layers."""


class EachSlice(nn.Sequential):
    """Applies 2-D layers to every slice of a sequence."""

    def forward(self, sequence: Tensor) -> Tensor:
        images = sequence.flatten(0, 1).contiguous(memory_format=torch.channels_last)
        for layer in self:
            images = layer(images)
        return images.reshape(*sequence.shape[:2], *images.shape[1:])


class AsVolume(nn.Sequential):
    """Applies 3-D layers to a sequence."""

    def forward(self, sequence: Tensor) -> Tensor:
        volume = sequence.transpose(1, 2).contiguous(memory_format=torch.channels_last_3d)
        for layer in self:
            volume = layer(volume)
        return volume.transpose(1, 2)


class BidirectionalConvLstm(nn.Module):
    """Reads a sequence both ways from zero states, and joins the two outputs as channels."""

    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.from_input = EachSlice(nn.Conv2d(channels, 2 * 4 * hidden, 3, padding=1))
        # One group for each direction, so that both advance in one call.
        self.from_state = nn.Conv2d(2 * hidden, 2 * 4 * hidden, 3, padding=1, groups=2, bias=False)

    def forward(self, sequence: Tensor) -> Tensor:
        drives = _second_half_reversed(self.from_input(sequence))
        count, _, channels, rows, columns = drives.shape
        output = drives.new_zeros(count, channels // 4, rows, columns)
        cell = drives.new_zeros(count, 2, channels // 8, rows, columns)
        outputs = []
        for drive in drives.unbind(1):
            gates = (drive + self.from_state(output)).unflatten(1, (2, 4, -1))
            admit, keep, emit, new = gates.unbind(2)
            # The added 1 makes an untrained cell remember.
            cell = (keep + 1).sigmoid() * cell + admit.sigmoid() * new.tanh()
            output = (emit.sigmoid() * cell.tanh()).flatten(1, 2)
            outputs.append(output)
        return _second_half_reversed(torch.stack(outputs, dim=1))


def _second_half_reversed(sequence: Tensor) -> Tensor:
    down, up = sequence.chunk(2, dim=2)
    return torch.cat([down, up.flip(1)], dim=2)


class VggBlocks(nn.Module):
    """VGG16's trunk. Only the blocks that are trained are parameters, and so reach a model file."""

    def __init__(self, frozen_blocks: int, activate: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.activate = activate
        self.imagenet = _imagenet_vgg()
        self.names = [
            f"features.{layer}.{kind}"
            for block in VGG_BLOCKS[frozen_blocks:]
            for layer in block
            for kind in ("weight", "bias")
        ]
        self.tuned = nn.ParameterList(self.imagenet[name].clone() for name in self.names)

    def forward(self, images: Tensor) -> Tensor:
        weights = {**self.imagenet, **dict(zip(self.names, self.tuned, strict=True))}
        maps = images.expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last)
        for block in VGG_BLOCKS:
            for layer in block:
                kernel, bias = (weights[f"features.{layer}.{kind}"] for kind in ("weight", "bias"))
                maps = self.activate(functional.conv2d(maps, kernel, bias, padding=1))
            maps = functional.max_pool2d(maps, 2)
        return maps


class Scorer(nn.Module):
    """Input scaling, a body that gives a vector for each slice, and two dense layers.

    Its random numbers come from its own generator, so that fits on other threads cannot change it.
    """

    centre: Tensor
    scale: Tensor

    def __init__(
        self,
        body: nn.Module,
        head: tuple[nn.Linear, nn.Module, nn.Linear],
        dropout: float,
        inputs: int = 1,
    ) -> None:
        super().__init__()
        self.body = body
        self.encode, self.activate, self.decode = head
        self.dropout = dropout
        self.random = torch.Generator()
        # Until training sets them, they take grey levels to the range from −1 to 1.
        self.register_buffer("centre", torch.full((inputs,), 127.5))
        self.register_buffer("scale", torch.full((inputs,), 127.5))

    def seed(self, seed: int) -> None:
        """Draw the first weights as Keras does, in which the paper's networks were written."""
        self.random.manual_seed(seed)
        for layer in self._weighted():
            draw = nn.init.kaiming_uniform_ if type(layer) is DeepConv else nn.init.xavier_uniform_
            draw(layer.weight, generator=self.random)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)

    def squared_weights(self) -> Tensor:
        """Return what the L2 penalty weighs: of VGG16, only the dense layers."""
        return torch.stack([layer.weight.square().sum() for layer in self._weighted()]).sum()

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (window, slice, class) logits, and the vectors that they were made from."""
        vectors = self.body((inputs - self.centre) / self.scale)
        kept = vectors
        if self.training and self.dropout:
            keep = torch.rand(vectors.shape, generator=self.random) >= self.dropout
            kept = vectors * keep.to(vectors.device) / (1 - self.dropout)
        return self.decode(self.activate(self.encode(kept))), vectors

    def _weighted(self) -> list[nn.Conv2d | nn.Conv3d | nn.Linear]:
        return [m for m in self.modules() if isinstance(m, nn.Conv2d | nn.Conv3d | nn.Linear)]


Shape = tuple[int, ...]

LSTM_CHANNELS = 16


class Design(NamedTuple):
    """What every architecture leaves to the user."""

    dense: int
    activation: str
    dropout: float


def on_frozen_trunk(settings: Design, shape: Shape, n_classes: int) -> Scorer:
    head = _head(settings, shape[1], n_classes)
    return Scorer(nn.Identity(), head, settings.dropout, inputs=shape[1])


def tuned_vgg(
    settings: Design, shape: Shape, n_classes: int, frozen_blocks: int, pooled_px: int | None
) -> Scorer:
    trunk = EachSlice(VggBlocks(frozen_blocks, _activation(settings)))
    return _scorer(settings, [trunk], (512, shape[-1] // 32), pooled_px, n_classes)


def random_vgg(settings: Design, shape: Shape, n_classes: int, pooled_px: int | None) -> Scorer:
    layers: list[nn.Module] = []
    channels = shape[1]
    for block, width in zip(VGG_BLOCKS, (64, 128, 256, 512, 512), strict=True):
        for _ in block:
            layers += [DeepConv(channels, width, 3, padding=1), _activation(settings)]
            channels = width
        layers.append(nn.MaxPool2d(2))
    return _scorer(settings, [EachSlice(*layers)], (512, shape[-1] // 32), pooled_px, n_classes)


def conv_lstm(
    settings: Design, shape: Shape, n_classes: int, blocks: int, pooled_px: int | None
) -> Scorer:
    front: list[nn.Module] = []
    for channels in [shape[1], *[2] * (blocks - 1)]:
        front += [*_convolution(settings, channels, 2), *_convolution(settings, 2, 2)]
        front.append(nn.MaxPool2d(2))
    body: list[nn.Module] = [EachSlice(*front)]
    for channels in (2, 2 * LSTM_CHANNELS):
        body.append(EachSlice(nn.BatchNorm2d(channels)))
        body.append(BidirectionalConvLstm(channels, LSTM_CHANNELS))
    maps = (2 * LSTM_CHANNELS, shape[-1] // 2**blocks)
    return _scorer(settings, body, maps, pooled_px, n_classes)


def cnn_3d(settings: Design, shape: Shape, n_classes: int, pooled_px: int | None) -> Scorer:
    front: list[nn.Module] = []
    for channels in ((shape[1], 2), (2, 4), (4, 8)):
        front += [*_convolution(settings, *channels), nn.MaxPool2d(2)]
    middle: list[nn.Module] = []
    for channels in ((8, 64), (64, 4)):
        middle.append(nn.BatchNorm3d(channels[0]))
        middle += [nn.Conv3d(*channels, 3, padding=1), _activation(settings)]
    body: list[nn.Module] = [EachSlice(*front), AsVolume(*middle)]
    return _scorer(settings, body, (4, shape[-1] // 8), pooled_px, n_classes)


def _activation(settings: Design) -> nn.Module:
    return nn.ReLU() if settings.activation == "relu" else ClippedElu()


def _convolution(settings: Design, channels: int, outputs: int) -> list[nn.Module]:
    return [nn.Conv2d(channels, outputs, 3, padding=1), _activation(settings)]


def _head(settings: Design, inputs: int, n_classes: int) -> tuple[nn.Linear, nn.Module, nn.Linear]:
    dense = settings.dense
    return nn.Linear(inputs, dense), _activation(settings), nn.Linear(dense, n_classes)


def _scorer(
    settings: Design,
    body: list[nn.Module],
    maps: tuple[int, int],
    pooled_px: int | None,
    n_classes: int,
) -> Scorer:
    """Put the dense layers on a body whose last maps have (channels, side)."""
    channels, side = maps
    step = side // min(pooled_px or side, side)
    flatten = EachSlice(nn.AvgPool2d(step), nn.Flatten())
    head = _head(settings, channels * (side // step) ** 2, n_classes)
    return Scorer(nn.Sequential(*body, flatten), head, settings.dropout)


STOPPING_SHARE = 0.2
# A class gives up no patient while it has only this many to train on.
_KEPT = 2


def stopping_windows(training: TrainingSet, random: np.random.Generator) -> Mask:
    """Mark the windows of about a fifth of each class's patients. They are never trained on.

    None is marked if some class has no patient to spare: a loss that lacks a class would reward
    never calling it.
    """
    patients, numbers = np.unique(training.patients, return_inverse=True)
    has = np.zeros((len(patients), training.n_classes), bool)
    has[numbers, training.labels] = True
    totals = has.sum(axis=0)
    wanted = np.maximum(np.round(totals * STOPPING_SHARE), 1)
    chosen = np.zeros(len(patients), bool)
    for patient in random.permutation(len(patients)):
        taken, own = has[chosen].sum(axis=0), has[patient]
        chosen[patient] = (taken < wanted)[own].any() and (totals - taken > _KEPT)[own].all()
    return np.asarray(chosen[numbers] & has[chosen].any(axis=0).all())


# A small study is shown several times in an epoch, so that an epoch changes something.
MIN_STEPS = 6
# A smaller fall in the stopping patients' loss is not worth another epoch.
MIN_GAIN = 0.02
_NORM_BATCHES = 3
_RUN_VALUES = 500_000
_OPTIMISERS = {"nadam": torch.optim.NAdam, "adadelta": torch.optim.Adadelta}


class Schedule(NamedTuple):
    """How a network is trained."""

    epochs: int
    patience: int
    batch: int
    optimiser: str
    learning_rate: float
    l2: float
    standardise: bool


def train(
    network: Scorer, settings: Schedule, training: TrainingSet, progress: Progress
) -> Weights:
    """Return the weights of the epoch that did best on the stopping patients."""
    random = np.random.default_rng(training.seed)
    stops = stopping_windows(training, random)
    taught, held = np.flatnonzero(~stops), np.flatnonzero(stops)
    _initialise(network, settings.standardise, training, taught)
    optimiser = _OPTIMISERS[settings.optimiser](network.parameters(), lr=settings.learning_rate)
    run_name = uuid.uuid4().hex
    best: tuple[float, int, Weights] | None = None
    for epoch, step in progress.steps(range(1, settings.epochs + 1), "Training the network"):
        batches = _balanced_batches(training, taught, settings.batch, random)
        losses = [
            _learn(network, optimiser, settings.l2, _flipped(training, batch, random))
            for batch, _ in step.steps(batches)
        ]
        if not np.isfinite(losses).all():
            raise OctclfError("The network diverged. Choose a lower learning rate.")
        _settle_norms(network, training, batches)
        stopping = _held_loss(network, training, held, progress) if len(held) else None
        progress.on_partial(Loss(run_name, epoch, float(np.mean(losses)), stopping))
        if best is None or stopping is None or stopping < best[0] - MIN_GAIN:
            best = (stopping or 0.0, epoch, _weights_of(network))
        elif epoch - best[1] >= settings.patience:
            break
    assert best is not None
    return best[2]


def restore(build: Callable[[int], Scorer], weights: Weights) -> Scorer:
    """Return the network that ``train`` gave these weights for."""
    try:
        network = build(len(weights["decode.bias"]))
        network.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    except (KeyError, RuntimeError) as error:
        raise OctclfError(
            "The model's weights do not fit its network. Train the model again."
        ) from error
    return network.to(device())


def run(network: Scorer, features: Array, progress: Progress = SILENT) -> tuple[Floats, Floats]:
    """Return (window, slice, class) logits, and each window's mean vector before the head."""
    network.eval()
    logits, vectors = [], []
    with torch.no_grad():
        for part in blocks(len(features), max(_RUN_VALUES // features[0].size, 1)):
            progress.check()
            scores, described = network(_on_device(features[part]))
            logits.append(scores.cpu().numpy())
            vectors.append(described.mean(dim=1).cpu().numpy())
    return np.concatenate(logits), np.concatenate(vectors)


def _initialise(network: Scorer, standardise: bool, training: TrainingSet, taught: Ints) -> None:
    network.seed(training.seed)
    if standardise:
        mean, sd = _moments(training, taught, len(network.centre))
        network.centre, network.scale = torch.tensor(mean).float(), torch.tensor(sd).float()
    elif training.features.ndim == 3:
        network.centre.zero_()
        network.scale.fill_(1)
    network.to(device())


def _moments(training: TrainingSet, taught: Ints, columns: int) -> tuple[Floats, Floats]:
    """Return the mean and SD of each of the input's columns. Grey levels are one column."""
    sums = np.zeros((2, columns))
    for window, share in zip(taught, _balanced(training, taught), strict=True):
        values = training.features[window].reshape(-1, columns).astype(np.float64)
        sums += share * np.array([values.mean(axis=0), np.square(values).mean(axis=0)])
    sd = np.sqrt(np.maximum(sums[1] - sums[0] ** 2, 0))
    # A channel that was silent in training must not shout in a new patient.
    return sums[0], np.maximum(sd, 0.1 * sd.mean() + 1e-6)


def _balanced(training: TrainingSet, windows: Ints) -> Floats:
    """Return the windows' shares, which sum to one and are equal for each class."""
    labels, weights = training.labels[windows], training.weights[windows].astype(np.float64)
    shares = weights / np.bincount(labels, weights)[labels]
    return np.asarray(shares / shares.sum())


def _balanced_batches(
    training: TrainingSet, taught: Ints, size: int, random: np.random.Generator
) -> list[Ints]:
    """Draw one epoch's batches. Classes take turns, and a class's patients are equally likely."""
    steps = max(math.ceil(len(taught) / size), MIN_STEPS)
    turns = np.resize(random.permutation(training.n_classes), steps * size)
    drawn = np.empty(len(turns), np.intp)
    for label in range(training.n_classes):
        members = taught[training.labels[taught] == label]
        count = np.count_nonzero(turns == label)
        drawn[turns == label] = random.choice(members, count, p=_balanced(training, members))
    return list(drawn.reshape(steps, size))


def _flipped(training: TrainingSet, batch: Ints, random: np.random.Generator) -> tuple[Array, Ints]:
    """Return a batch and its labels, mirrored at random: tissue has no left or right."""
    inputs = training.features[batch]
    if inputs.ndim == 5:
        # A single image may be a B-scan, which does have a top.
        for axis in (-1, -2) if inputs.shape[1] > 1 else (-1,):
            which = random.random(len(batch)) < 0.5
            inputs[which] = np.flip(inputs[which], axis)
    return inputs, training.labels[batch]


def _learn(
    network: Scorer, optimiser: torch.optim.Optimizer, l2: float, batch: tuple[Array, Ints]
) -> float:
    network.train()
    loss = _window_losses(network(_on_device(batch[0]))[0], batch[1]).mean()
    optimiser.zero_grad()
    (loss + l2 * network.squared_weights()).backward()
    optimiser.step()
    return float(loss.item())


def _settle_norms(network: Scorer, training: TrainingSet, batches: list[Ints]) -> None:
    """Measure the batch norms' statistics afresh. Running means lag far behind so few steps."""
    with torch.no_grad():
        inputs = (_on_device(training.features[batch]) for batch in batches[:_NORM_BATCHES])
        update_bn(inputs, network)


def _held_loss(network: Scorer, training: TrainingSet, held: Ints, progress: Progress) -> float:
    logits = torch.from_numpy(run(network, training.features[held], progress)[0])
    return float(_window_losses(logits, training.labels[held]).numpy() @ _balanced(training, held))


def _window_losses(logits: Tensor, labels: Ints) -> Tensor:
    """Return each window's mean cross-entropy over its slices."""
    targets = torch.tensor(labels, dtype=torch.int64, device=logits.device)[:, None]
    by_class = logits.transpose(1, 2)
    return functional.cross_entropy(
        by_class, targets.expand(logits.shape[:2]), reduction="none"
    ).mean(1)


def _on_device(values: Array) -> Tensor:
    return torch.from_numpy(values.astype(np.float32)).to(device())


def _weights_of(network: Scorer) -> Weights:
    return {name: value.cpu().numpy().copy() for name, value in network.state_dict().items()}
