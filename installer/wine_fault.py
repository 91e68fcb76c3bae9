"""Makes up for a fault of Wine 10. wine.sh loads it for the tests alone; no installer has it.

Wine's GetFinalPathNameByHandle has a fixed buffer, so ``Path.resolve`` fails on a long path.
"""

import nt
import ntpath

_MORE_DATA = 234


def _final_name(path):
    try:
        return nt._getfinalpathname(path)
    except OSError as error:
        if error.winerror != _MORE_DATA:
            raise
        return "\\\\?\\" + ntpath.abspath(path).removeprefix("\\\\?\\")


ntpath._getfinalpathname = _final_name
