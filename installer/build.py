"""Builds the Windows installer, on Linux, into dist/.

    python installer/build.py

It needs Python 3.11, and micromamba, uv and makensis on the path.
"""

import compileall
import hashlib
import importlib.metadata
import json
import py_compile
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
PROJECT = HERE.parent
WORK = PROJECT / "build/installer"
STAGE = WORK / "octclf"
RUNTIME = STAGE / "runtime"
PACKAGES = RUNTIME / "Lib/site-packages"
PYTHON = "3.11"
# Later releases need a library that Wine lacks, so an installer with them could not be tried.
QT = "PySide6-Essentials==6.8.3"
# Windows refuses paths over 259 characters. This leaves 90 for the user's own Programs folder.
LONGEST_PATH = 169

# Parts of conda's Python that are for compiling, or that it laid out for Linux.
UNUSED = (
    "bin", "conda-meta", "etc", "include", "lib", "libs", "Scripts", "Tools", "share", "*.pdb",
    "DLLs/*.pdb", "DLLs/_tkinter.pyd", "Library/include", "Library/lib", "Library/share",
    "Library/bin/*.exe", "Library/bin/*.pdb", "Library/bin/t[ck]*.dll", "Lib/ensurepip",
    "Lib/idlelib", "Lib/test", "Lib/tkinter", "Lib/turtledemo", "Lib/site-packages/bin",
    "Lib/site-packages/jedi/third_party/typeshed/stubs",
    "Lib/site-packages/PySide6/plugins/*/qpdf.dll",
)  # fmt: skip
# Only these parts of Qt are kept. All are under the LGPL, which some of the others are not.
QT_MODULES = (
    "Core", "Gui", "Network", "OpenGL", "OpenGLWidgets", "PrintSupport", "Svg", "SvgWidgets",
    "Test", "Widgets",
)  # fmt: skip
QT_PLUGINS = ("iconengines", "imageformats", "platforms", "styles")


@dataclass(frozen=True)
class Component:
    """Something that is bundled, and the files that give its licence."""

    name: str
    version: str
    licence: str
    texts: list[Path]


def run(*command: object) -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def remove(*paths: Path) -> None:
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def install_wheels(target: Path, *requirements: object) -> None:
    run(
        "uv", "pip", "install", "--quiet", "--python-platform=windows", "--only-binary=:all:",
        f"--python-version={PYTHON}", "--link-mode=copy", "--target", target, *requirements,
    )  # fmt: skip


def add_python() -> list[Component]:
    run(
        "micromamba", "create", "--quiet", "--yes", "--platform=win-64", "--always-copy",
        "--root-prefix", WORK.parent / "conda", "--prefix", RUNTIME, "--override-channels",
        "--channel=conda-forge", f"python={PYTHON}",
    )  # fmt: skip
    records = [json.loads(path.read_bytes()) for path in RUNTIME.glob("conda-meta/*.json")]
    return [
        Component(
            record["name"],
            record["version"],
            record["license"],
            sorted(Path(record["extracted_package_dir"]).glob("info/licenses/**/*")),
        )
        for record in records
        if record["name"] not in ("packaging", "pip", "setuptools", "tk", "wheel")
    ]


def add_product() -> str:
    """Install this checkout with all that it needs, and return its version."""
    run("uv", "build", "--quiet", "--wheel", "--out-dir", WORK, PROJECT)
    (wheel,) = WORK.glob("*.whl")
    install_wheels(PACKAGES, f"{wheel}[pyside6]", QT)
    # It would tell every user where the wheel lay on the builder's machine.
    remove(*PACKAGES.glob("*.dist-info/direct_url.json"))
    return wheel.name.split("-")[1]


def add_weights(name: str) -> Component:
    fetch = (
        f"from napari_octclf.features import pretrained as p; p.download(n := {name!r});"
        "e = p.PUBLISHED[n]; print(p.weights_file(n), e.sha256, e.title, e.repository, sep='\\n')"
    )
    (wheel,) = WORK.glob("*.whl")
    needs = ("huggingface_hub", "platformdirs", "pydantic", "numpy")
    found, sha256, title, repository = run(
        "uv", "run", "--quiet", "--no-project", *(f"--with={each}" for each in needs),
        "python", "-c", f"import sys; sys.path.insert(0, {str(wheel)!r}); {fetch}",
    ).splitlines()  # fmt: skip
    if hashlib.sha256(Path(found).read_bytes()).hexdigest() != sha256:
        sys.exit(f"{found} is not the published file. Delete it and build again.")
    (RUNTIME / "share/octclf").mkdir(parents=True, exist_ok=True)
    shutil.copyfile(found, RUNTIME / f"share/octclf/{name}.safetensors")
    return Component(f"{title} weights", repository, "Apache-2.0", [common("Apache-2.0")])


def common(licence: str) -> Path:
    """Return Debian's copy of a licence's text, for a component that comes without one."""
    return Path("/usr/share/common-licenses") / licence


def prune() -> None:
    remove(*(path for pattern in UNUSED for path in RUNTIME.glob(pattern)))
    tests = [*PACKAGES.rglob("tests"), *PACKAGES.rglob("_tests")]
    # NumPy has at times imported its own tests.
    remove(*(path for path in tests if not path.is_relative_to(PACKAGES / "numpy")))
    qt = PACKAGES / "PySide6"
    kept = [f"Qt6{name}.dll" for name in QT_MODULES] + [f"Qt{name}.pyd" for name in QT_MODULES]
    for path in qt.iterdir():
        runtime = path.name.startswith(("pyside6.", "msvcp", "vcruntime", "concrt"))
        if not (runtime or path.suffix == ".py" or path.name in (*kept, "plugins", "support")):
            remove(path)
    remove(*(path for path in (qt / "plugins").iterdir() if path.name not in QT_PLUGINS))


def wheel_components() -> list[Component]:
    components = []
    for package in importlib.metadata.distributions(path=[str(PACKAGES)]):
        about = package.metadata
        classified = [
            line.split(" :: ")[-1]
            for line in about.get_all("Classifier", [])
            if line.startswith("License ::")
        ]
        stated = (about.get("License") or "").strip()
        licence = about.get("License-Expression") or (
            stated if 0 < len(stated) < 80 and "\n" not in stated else "; ".join(classified)
        )
        texts = [
            Path(str(file.locate()))
            for file in package.files or ()
            if file.suffix not in (".py", ".pyi")
            and any(word in str(file).upper() for word in ("LICEN", "COPYING", "NOTICE"))
        ]
        if package.name.lower().startswith(("pyside6", "shiboken6")):
            licence, texts = "LGPL-3.0", [common("LGPL-3"), common("GPL-3")]
        components.append(
            Component(package.name, package.version, licence or "see its text", texts)
        )
    return components


def write_licences(components: list[Component]) -> None:
    components.sort(key=lambda each: each.name.lower())
    lines = [(HERE / "licences.txt").read_text(encoding="utf-8")]
    lines += [f"{each.name} {each.version}: {each.licence}" for each in components]
    for each in components:
        for path in filter(Path.is_file, each.texts):
            lines += ["", "=" * 80, f"{each.name}: {path.name}", "=" * 80]
            lines.append(path.read_text(encoding="utf-8", errors="replace"))
    (STAGE / "Licences.txt").write_text("\n".join(lines), encoding="utf-8", newline="\r\n")


def write_removal() -> None:
    """List what the uninstaller removes: what was installed, and Python's caches. Nothing else."""
    lines = []
    for path in sorted(STAGE.rglob("*"), reverse=True):
        name = str(path.relative_to(STAGE)).replace("/", "\\").replace("$", "$$")
        if len(name) > LONGEST_PATH:
            sys.exit(f"{name} is too long a path to install on Windows.")
        if path.is_dir():
            lines.append(f'RMDir {"/r " * (path.name == "__pycache__")}"$INSTDIR\\{name}"')
        elif path.parent.name != "__pycache__":
            lines.append(f'Delete "$INSTDIR\\{name}"')
    (WORK / "removal.nsh").write_text("\n".join(lines), encoding="utf-8")


def main() -> None:
    if missing := [tool for tool in ("micromamba", "uv", "makensis") if not shutil.which(tool)]:
        sys.exit(f"Install {' and '.join(missing)} first. See docs/install.md.")
    if not sys.version.startswith(f"{PYTHON}."):
        sys.exit(f"Run this with Python {PYTHON}, whose byte code it bundles.")
    remove(WORK, *PROJECT.glob("dist/octclf-*-windows.exe"))
    components = add_python()
    version = add_product()
    prune()
    weights = map(add_weights, ("resnet18", "dinov2-small"))
    write_licences([*components, *wheel_components(), *weights])
    shutil.copy(HERE / "window.pyw", STAGE)
    shutil.copy(HERE / "octclf.ico", STAGE)
    (STAGE / "octclf.cmd").write_bytes(b'@"%~dp0runtime\\python.exe" -I -m napari_octclf %*\r\n')
    # Otherwise the first start would compile some thousands of modules.
    compileall.compile_dir(
        RUNTIME, quiet=2, workers=0, force=True, stripdir=str(STAGE),
        invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH,
    )  # fmt: skip
    write_removal()
    output = PROJECT / f"dist/octclf-{version}-windows.exe"
    output.parent.mkdir(exist_ok=True)
    kilobytes = sum(path.stat().st_size for path in STAGE.rglob("*")) // 1024
    given = {"VERSION": version, "WORK": WORK, "OUTPUT": output, "KILOBYTES": kilobytes}
    run("makensis", "-V2", *(f"-D{k}={v}" for k, v in given.items()), HERE / "octclf.nsi")
    print(f"{output}: {output.stat().st_size / 1e6:.0f} MB, {kilobytes / 977:.0f} MB installed")


if __name__ == "__main__":
    main()
