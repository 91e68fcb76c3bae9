"""Lifts Windows' limit of 260 characters in a path, for this process alone.

Windows lifts it at a program's start only if an administrator has allowed that. What it does then
is to set one flag in the process, which the process may as well set itself. The flag is not
documented, but every program written in Go relies on it. Unlike a prefix on each path, it also
serves SQLite, HDF5, OpenSlide and Qt, and changes no path that is shown or stored.
"""

import sys

# Where the flag lies in the process environment block, and the first Windows 10 that has it.
_OFFSET, _FLAG, _SINCE_BUILD = 3, 0x80, 15063


def allow_long_paths() -> None:
    if sys.platform == "win32" and sys.getwindowsversion().build >= _SINCE_BUILD:
        import ctypes

        block = ctypes.WinDLL("ntdll").RtlGetCurrentPeb
        block.restype = ctypes.POINTER(ctypes.c_ubyte)
        block()[_OFFSET] |= _FLAG
