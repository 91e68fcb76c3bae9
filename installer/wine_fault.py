"""Makes up for faults of Wine 10. wine.sh loads it for the tests alone; no installer has it.

Wine's GetFinalPathNameByHandle has a fixed buffer, so ``Path.resolve`` fails on a long path. Its
clock is finer than Windows', so Dask waits for ever to read the same time five times running.
"""

import nt
import ntpath
import time

_MORE_DATA, _TICK_NS = 234, 15_625_000


def _final_name(path):
    try:
        return nt._getfinalpathname(path)
    except OSError as error:
        if error.winerror != _MORE_DATA:
            raise
        return "\\\\?\\" + ntpath.abspath(path).removeprefix("\\\\?\\")


ntpath._getfinalpathname = _final_name
time.time = lambda: time.time_ns() // _TICK_NS * _TICK_NS / 1e9
