"""The napari workspace: the only package that imports Qt or napari."""
