"""How often the detected surface lies near the reference masks: python -m benchmarks.surface"""

import numpy as np
from PIL import Image
from scipy import ndimage

from benchmarks.measure import reference_data, show
from napari_octclf.core.scan import ScanDescription
from napari_octclf.io.scans import read_scan
from napari_octclf.optics.prepared import PreparedScan


def detected(scan):
    return PreparedScan(scan).surface()[0]


def strongest_gradient(scan):
    image = np.asarray(scan.data[0], float)
    measured = image > 0
    image[~measured] = np.median(image[measured])
    return ndimage.gaussian_filter(image, 3, order=(0, 1)).argmax(axis=1)


def references(folder):
    """Yield each scan with its reference surface, which is 0 where there is none."""
    for path in sorted(folder.glob("*.tif")):
        above = np.asarray(Image.open(path.with_name(f"{path.stem}_mask.png")).convert("L")) > 127
        yield path.name, read_scan(path, ScanDescription(axes="zx")), above.sum(axis=0)


def hits_within(folder, pixels, find=detected):
    """Return, by file, whether each A-line that has a reference surface was found near it."""
    return {
        name: np.abs(find(scan) - depths)[depths > 0] <= pixels
        for name, scan, depths in references(folder)
    }


def buried(scan, depths, pixels):
    """Return whether each reference lies under more than so many bright samples without a gap.

    No line along the top of the signal can come near such a reference.
    """
    lines = ndimage.uniform_filter1d(np.asarray(scan.data[0], float), 9, axis=0)[depths > 0]
    offsets = np.arange(-40, 21)
    near = np.take_along_axis(lines, (depths[depths > 0, None] + offsets).clip(0), axis=1)
    air, peak = np.median(near[:, :10]), near[:, 20:].max(axis=1)
    return near[:, (offsets < 0) & (offsets > -2 - pixels)].min(axis=1) > air + 0.6 * (peak - air)


def main():
    folder = reference_data() / "oct-surface"
    hits = hits_within(folder, 8)
    for name, scan, depths in references(folder):
        inside = buried(scan, depths, 8).mean()
        show(f"  {name} (reference inside the signal: {inside:.0%})", f"{hits[name].mean():.1%}")
    show(
        "A-lines within 8 px",
        f"{np.concatenate(list(hits.values())).mean():.1%}",
        "97%, and 85% in each",
    )
    plain = np.concatenate(list(hits_within(folder, 8, strongest_gradient).values()))
    show("The same for the strongest smoothed gradient", f"{plain.mean():.1%}")


if __name__ == "__main__":
    main()
