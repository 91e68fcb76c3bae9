"""Makes up for a fault of Wine 10. wine.sh adds it to the installed Python; no installer has it.

Wine's GetFinalPathNameByHandle fails on a long path, so ``Path.resolve`` does too.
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
