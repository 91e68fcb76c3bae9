"""The pictures: a napari canvas under a sheet of marks, which takes the mouse."""
