"""``python -m napari_octclf`` is the ``octclf`` command."""

from napari_octclf.cli.app import main

if __name__ == "__main__":
    main()
