"""Keeps a library that loads in one thread from freezing the whole program on Windows.

Python lets go of the GIL while Windows loads an extension module under its loader lock. Some
modules, such as matplotlib's ``ft2font``, take the GIL back as they load. A thread that has it by
then and asks for the loader lock, as starting a Qt timer can, leaves both waiting for ever.
Loading each module a moment earlier, with the GIL held, takes the two locks in one order only.
"""

import sys

# As Python searches: in the module's own folder, and in those added by os.add_dll_directory.
_SEARCH = 0x1100


def load_modules_under_the_gil() -> None:
    if sys.platform == "win32":
        import ctypes

        load = ctypes.PyDLL("kernel32").LoadLibraryExW

        def before_import(event: str, details: tuple[object, ...]) -> None:
            # Only an extension module's event names a file. Python's own load reports a failure.
            if event == "import" and details[1]:
                load(details[1], None, _SEARCH)

        sys.addaudithook(before_import)
