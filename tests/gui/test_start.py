import os
import subprocess
import sys

from napari_octclf.gui import host


def test_the_window_starts_without_the_libraries_that_it_loads_later():
    late = {"pandas", "dask.array", "matplotlib", "sklearn", "scipy.optimize", *host.LATE_LIBRARIES}
    script = "import sys, napari_octclf.cli.app, napari_octclf.gui.host; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not late & set(loaded)


UNTIL_LOADED = """
import gc, os, sys
from napari_octclf.gui import host

opened = host.open_window()
gc.collect()
while not set(host.LATE_LIBRARIES) <= set(sys.modules):
    host.get_qapp().processEvents()
    host.time.sleep(0.01)
print("loaded", flush=True)
os._exit(0)
"""


def test_what_the_start_left_out_is_loaded_behind_the_open_window(qapp, tmp_path):
    settings = os.environ | {"XDG_CONFIG_HOME": str(tmp_path)}
    command = [sys.executable, "-c", UNTIL_LOADED]
    assert b"loaded" in subprocess.check_output(command, env=settings, timeout=180)
