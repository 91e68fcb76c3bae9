"""Made-up tissue that is seen as a scan and as a slide, with the true mapping between them."""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage.transform import AffineTransform, warp

from napari_octclf.io.slides import open_slide


def tissue(seed, side=420):
    """Blobs of several sizes, from 0 to 1, in a round specimen."""
    noise = np.random.default_rng(seed).normal(size=(3, side, side))
    field = sum(s * ndimage.gaussian_filter(n, s) for s, n in zip((2, 5, 11), noise, strict=True))
    y, x = np.indices((side, side)) - side / 2
    return (0.55 + 0.4 * np.tanh(field / field.std())) * (np.hypot(y, x) < 0.48 * side)


@dataclass
class Phantom:
    """``to_slide`` carries (x, y) points of the grey ``picture`` to the RGB ``stained``."""

    picture: np.ndarray
    stained: np.ndarray
    to_slide: object

    def save(self, path):
        Image.fromarray(self.stained).save(path)
        return path

    def slide(self, folder):
        return open_slide(self.save(folder / "slide.png"))

    def error_px(self, transform):
        """The mean miss, in the scan's pixels, over the middle of the scan."""
        shares = np.stack(np.meshgrid(*[np.linspace(0.2, 0.8, 9)] * 2), -1).reshape(-1, 2)
        points = shares * self.picture.shape[::-1]
        return np.linalg.norm(transform.to_scan(self.to_slide(points)) - points, axis=1).mean()


def phantom(seed=0, degrees=70, mirrored=False, step=(3, 3), shape=(140, 140), bend_px=0.0):
    """The scan samples the middle of the tissue every (row, column) ``step``, with speckle."""
    density = tissue(seed)
    turn = AffineTransform(rotation=np.radians(degrees), scale=(-1.1 if mirrored else 1.1, 1.1))
    lay = AffineTransform(translation=(-210, -210)) + turn + AffineTransform(translation=(260, 240))
    stain = warp(density, lay.inverse, output_shape=(480, 520), order=1)
    stained = (245 * np.exp(-stain[..., None] * (0.35, 1.3, 0.5))).astype(np.uint8)

    def to_tissue(points):
        even = (np.asarray(points) - np.divide(shape[::-1], 2)) * step[::-1] + 210
        return even + bend_px * np.sin(even[..., ::-1] / 65)

    smooth = ndimage.gaussian_filter(density, np.divide(step, 3))
    seen = warp(smooth, to_tissue, output_shape=shape, order=1)
    speckle = np.random.default_rng(seed).gamma(12, 1 / 12, shape)
    picture = (8 + 170 * seen**2 * speckle).clip(0, 255).astype(np.uint8)
    return Phantom(picture, stained, lambda points: lay(to_tissue(points)))
