"""The U-Net's own convolutions and gradients, against SciPy and PyTorch."""

import numpy as np
import pytest
from scipy import signal

from napari_octclf.classifiers.convolution import convolve
from napari_octclf.classifiers.unet import Learner, read
from napari_octclf.core.errors import OctclfError


@pytest.mark.parametrize(
    ("side", "ins", "outs", "columns"), [(3, 2, 16, 6), (3, 13, 32, 17), (1, 32, 16, 7)]
)
def test_a_convolution_is_scipys(side, ins, outs, columns):
    rng = np.random.default_rng(side * ins)
    inside = rng.standard_normal((2, 5, columns, ins), np.float32)
    weights = rng.standard_normal((side, side, ins, outs), np.float32)
    ring = [(0, 0), (1, 1), (1, 1), (0, 0)]
    convolve(np.pad(inside, ring), weights, out := np.zeros((2, 7, columns + 2, outs), "f4"))
    padded = np.pad(inside, np.array(ring) * (side // 2))
    wanted = [signal.correlate(padded, weights[None, ..., k], "valid") for k in range(outs)]
    np.testing.assert_allclose(out, np.pad(np.concatenate(wanted, axis=3), ring), atol=1e-4)


@pytest.mark.parametrize("stem", [1, 2])
def test_outputs_and_gradients_are_pytorchs(stem):
    torch = pytest.importorskip("torch")
    f, rng = torch.nn.functional, np.random.default_rng(stem)
    network = Learner(3, stem, (16, 32, 16), 2, rng)
    pictures = rng.standard_normal((2, 24 * stem, 28 * stem, 3), np.float32)
    slopes = rng.standard_normal((*pictures.shape[:3], 2), np.float32)
    found = network(pictures)
    kernels = [
        torch.tensor(each.kernel, dtype=float, requires_grad=True) for each in network.layers
    ]
    norms = [torch.eye(2, 1, dtype=float).repeat(1, k.shape[3]).requires_grad_() for k in kernels]

    def layer(n, values):
        values = f.conv2d(values, kernels[n].permute(3, 2, 0, 1), padding="same")
        return f.batch_norm(values, None, None, *norms[n], training=True).relu()

    def squares(values):
        split = torch.tensor(values, dtype=float).unfold(1, stem, stem).unfold(2, stem, stem)
        return split.permute(0, 4, 5, 3, 1, 2).flatten(1, 3)

    large = layer(1, layer(0, squares(pictures)))
    middle = layer(3, layer(2, f.avg_pool2d(large, 2)))
    small = layer(5, layer(4, f.avg_pool2d(middle, 2)))
    middle = layer(7, middle + f.interpolate(layer(6, small), scale_factor=2))
    large = layer(9, large + f.interpolate(layer(8, middle), scale_factor=2))
    head = torch.tensor(network.finished()["head"], dtype=float)
    wanted = (large.movedim(1, 3) @ head[:-1] + head[-1]).movedim(3, 1)
    np.testing.assert_allclose(squares(found), wanted.detach(), atol=1e-4)
    np.testing.assert_allclose(read(network.finished(), pictures), found, atol=1e-4)

    (wanted * squares(slopes)).sum().backward()
    network.learn(slopes, rate=0)
    for ours, kernel, norm in zip(network.layers, kernels, norms, strict=True):
        for mine, theirs in ((ours.kernel_slopes, kernel.grad), (ours.norm_slopes, norm.grad)):
            assert np.linalg.norm(mine - theirs.numpy()) < 0.01 * theirs.norm()


@pytest.mark.parametrize("stem", [1, 2])
def test_a_resumed_network_begins_as_the_saved_one(stem):
    rng = np.random.default_rng(0)
    saved, resumed = (Learner(3, stem, (16, 16), 4, rng) for _ in range(2))
    pictures = rng.standard_normal((2, 24, 24, 3), np.float32)
    saved.learn(saved(pictures), rate=1)
    resumed.resume(saved.finished())
    np.testing.assert_allclose(resumed(pictures), saved(pictures), atol=1e-5)


@pytest.mark.parametrize("shape", [(3, 3, 16, 32), (5, 5, 16, 16), (3, 3, 17, 16)])
def test_a_misshapen_network_is_refused(shape):
    network, pictures = (
        Learner(3, 1, (16, 16), 1, np.random.default_rng(0)),
        np.ones((1, 12, 12, 3)),
    )
    network(pictures)
    with pytest.raises(OctclfError, match="damaged"):
        read(network.finished() | {"kernel 1": np.ones(shape, np.float32)}, pictures)
