"""Commands on scans: their maps, reading, importing and listing, spectra and tiles."""

import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from napari_octclf.cli.options import (
    FROM_FILE,
    JsonFlag,
    ScanOptions,
    pair,
    print_json,
    print_notes,
    progress_bar,
)
from napari_octclf.core.errors import OctclfError


@Parameter(name="*", group="Roll-off and focus")
@dataclass(frozen=True, kw_only=True)
class OpticsOptions:
    """What is known of the scanner. Depths are optical path from the A-line's first sample.

    Parameters
    ----------
    rolloff
        The loss of sensitivity, in dB per mm of optical path.
    focus
        The depth of the focus in air, in µm.
    rayleigh
        The Rayleigh length that a mirror shows in air, in µm.
    mirror
        Scans of a mirror at several depths, read like the scan: a file each, or one stack.
    mirror_axes
        The axes of the mirror's files, if they differ from the scan's.
    moved
        What was moved for the mirror series. Moving the mirror also shows the focus.
    """

    rolloff: float | None = None
    focus: float | None = None
    rayleigh: float | None = None
    mirror: Annotated[tuple[Path, ...], Parameter(consume_multiple=True, negative="")] = ()
    mirror_axes: str | None = None
    moved: Literal["mirror", "reference"] = "mirror"


_NO_OPTICS = OpticsOptions()


def maps(
    scan: Path,
    /,
    *,
    out: Path,
    options: ScanOptions = FROM_FILE,
    optics: OpticsOptions = _NO_OPTICS,
    depth: float = 500.0,
    denoise: Annotated[bool, Parameter(negative="")] = False,
    literal: Annotated[bool, Parameter(negative="")] = False,
    json: JsonFlag = False,
) -> None:
    """Write a scan's surface, tissue, multilayer and attenuation maps as TIFF files.

    Parameters
    ----------
    scan
        The scan's file or folder.
    out
        The folder for the maps.
    depth
        How much tissue below the surface is analysed, in µm.
    denoise
        Filter each B-scan with wavelets before the scattering fit.
    literal
        Follow the papers to the letter, without correcting glare, gain, motion or lost B-scans.
    """
    from pydantic import ValidationError

    from napari_octclf.core.scan import describe, explain
    from napari_octclf.importing.scan_edits import measure_optics, stated_optics
    from napari_octclf.io.scans import read_scan
    from napari_octclf.optics.attenuation import AttenuationSettings
    from napari_octclf.optics.multilayer import MultilayerSettings
    from napari_octclf.optics.prepared import PreparedScan
    from napari_octclf.workflows.maps import check_quality, write_maps

    try:
        multilayer = MultilayerSettings(depth_um=depth)
        attenuation = AttenuationSettings(depth_um=depth, denoise=denoise)
    except ValidationError as error:
        raise OctclfError(explain(error)) from error
    with progress_bar() as progress:
        read = read_scan(scan, options.description(), progress.part(0, 0.1))
        known = read.description.optics
        if optics.mirror:
            like_scan = describe(axes=optics.mirror_axes).over(options.description())
            moved_mirror = optics.moved == "mirror"
            known = measure_optics(optics.mirror, like_scan, moved_mirror, progress.quiet())
        known = stated_optics(optics.rolloff, optics.focus, optics.rayleigh, known)
        read = replace(read, description=read.description.but(optics=known))
        prepared = PreparedScan(read, literal=literal)
        written = write_maps(prepared, out, multilayer, attenuation, progress.part(0.1, 1), scan)
        quality = [] if literal else check_quality(prepared, progress.quiet())
    files = [str(path) for path in written.files]
    if json:
        found = {"files": files, "left_out": written.left_out, "notes": written.notes}
        print_json(found | {"quality": [asdict(check) for check in quality]})
    else:
        print("\n".join(files))
        faults = [f"{check.name}: {check.finding}" for check in quality if check.grade == "poor"]
        print_notes((*written.notes, *written.left_out, *faults))
        if written.missing:
            flags = ", ".join(f"--{field.replace('_', '-')}" for field in written.missing)
            print_notes([f"The options for that are: {flags}."])


_REPEATED = Parameter(negative="")


def info(file: Path, /, *, scan: ScanOptions = FROM_FILE, json: JsonFlag = False) -> None:
    """Say the size and spacing of a scan or slide, and what is unknown."""
    from napari_octclf.importing.preview import inspect_file

    facts = inspect_file(file, scan.description())
    said = facts.description
    y, x, z = facts.shape or (None, None, None)
    result = {
        "kind": "slide" if facts.is_slide else "scan",
        "size": {"z": z, "y": y, "x": x},
        "spacing_um": said.spacing.model_dump(),
        **said.model_dump(
            include={"refractive_index", "axes", "scale", "db_range", "array", "modality"}
        ),
        "shape": facts.stored_shape,
        "dtype": facts.dtype,
    }
    if json:
        print_json({**result, "notes": facts.notes})
    else:
        for name, value in result.items():
            print(f"{name + ':':<18}{_plain(value)}")
    print_notes(facts.notes)


def _plain(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_plain(item)}" for name, item in value.items())
    return "unknown" if value is None else str(value)


def import_(
    study: Path,
    manifest: Path,
    /,
    *,
    keep: Annotated[tuple[str, ...], _REPEATED] = (),
    same: Annotated[tuple[tuple[str, str], ...], _REPEATED] = (),
    different: Annotated[tuple[tuple[str, str], ...], _REPEATED] = (),
    update: Annotated[bool, Parameter(negative="")] = False,
    scan: ScanOptions = FROM_FILE,
    json: JsonFlag = False,
) -> None:
    """Make or extend a study from a manifest: all rows or none.

    Options that describe a scan apply to the rows that leave that column empty.

    Parameters
    ----------
    keep
        Another column to store as clinical data, such as age. Repeat it for more.
    same
        Two ids that are one person. Repeat it for more.
    different
        Two ids that seem to be one person and are not. Repeat it for more.
    update
        Let a corrected manifest change the case records. Without it, the changes are only listed.
    """
    from napari_octclf.importing.add import import_manifest
    from napari_octclf.importing.patients import Answers, SamePersonError

    try:
        with progress_bar() as progress:
            imported = import_manifest(
                study,
                manifest,
                progress,
                scan.description(),
                keep=keep,
                answers=Answers(same, different),
                update=update,
            )
    except SamePersonError as error:
        raise OctclfError(f"{error}\nAnswer for each pair, as in {error.options}.") from error
    print_notes(imported.notes)
    if imported.corrections:
        heading = "Updated:" if update else "Nothing of this was changed. With --update:"
        print_notes([heading, *imported.corrections])
    if json:
        print_json(asdict(imported))
    else:
        print(imported.sentence)


def patients(
    study: Path,
    /,
    *,
    same: Annotated[tuple[tuple[str, str], ...], _REPEATED] = (),
    different: Annotated[tuple[tuple[str, str], ...], _REPEATED] = (),
) -> None:
    """List a study's patients, and say which of them are one person.

    Parameters
    ----------
    same
        Two ids that are one person, who are then merged. Repeat it for more.
    different
        Two ids that seem to be one person and are not. Repeat it for more.
    """
    from napari_octclf.importing.patients import Answers, require_distinct
    from napari_octclf.study.study import Study

    with Study(study) as opened, progress_bar() as progress:
        require_distinct(opened, progress, Answers(same, different))
    for patient in opened.state.patients.values():
        print(patient.name, *patient.other_ids, sep="\t")


def list_(study: Path, /, *, json: JsonFlag = False) -> None:
    """List a study's regions, with their areas in mm²."""
    from rich.console import Console
    from rich.table import Table

    from napari_octclf.study.placement import list_regions
    from napari_octclf.study.study import Study

    with Study(study) as opened:
        state = opened.state
    regions = list_regions(state)
    if json:
        scans = [
            {"patient": state.patient_of(scan).name, "scan": scan.name, "simulated": scan.simulated}
            for scan in state.scans.values()
        ]
        print_json({"regions": [asdict(region) for region in regions], "scans": scans})
        return
    title = f"{len(regions)} regions, {len(state.scans)} scans" + ", simulated" * state.simulated
    table = Table("Patient", "Scan", "Label", "Area (mm²)", title=title, box=None)
    for region in regions:
        scan = region.scan if region.used else f"{region.slide} (reaches no scan)"
        area = "unknown" if region.area_mm2 is None else f"{region.area_mm2:.4g}"
        table.add_row(region.patient, scan, region.label, area)
    Console(markup=False, emoji=False, highlight=False).print(table)


def relink(study: Path, place: Path, /) -> None:
    """Find a study's moved files in a folder and below it, by their content."""
    from napari_octclf.importing import scan_edits as job
    from napari_octclf.study.study import Study

    with Study(study) as opened, progress_bar() as progress:
        relinked = job.relink(opened, place, progress)
    if relinked.lost:
        raise OctclfError(f"{relinked.sentence} Try another folder than {place}.")
    print(relinked.sentence)


def convert(file: Path, /, *, out: Path, scan: ScanOptions = FROM_FILE) -> None:
    """Write a scan as .ome.tif or .ome.zarr, with its axes, spacing and scale."""
    from napari_octclf.core.files import check_output
    from napari_octclf.io.scans import read_scan
    from napari_octclf.io.writers import write_scan

    check_output(out, "scan", [file])
    with progress_bar() as progress:
        read = read_scan(file, scan.description(), progress.part(0, 0.3))
        write_scan(out, read, progress.part(0.3, 1))
    print_notes(read.notes)


_PLACE = re.compile(r"(\d{1,3})=(-?\d{1,7}),(-?\d{1,7})(?:,(-?\d{1,7}))?")


def reconstruct(
    raw: Path,
    /,
    *,
    out: Path,
    background: Path | None = None,
    chirp: Path | None = None,
    dispersion: Annotated[str, Parameter(allow_leading_hyphen=True)] = "auto",
    wavelengths: str | None = None,
    even_in: Literal["wavenumber", "wavelength"] | None = None,
    window: Literal["hann", "hamming", "blackman", "none"] = "hann",
    subtract_mean: Annotated[bool, Parameter(negative="")] = False,
    options: ScanOptions = FROM_FILE,
    json: JsonFlag = False,
) -> None:
    """Turn interferograms into a volume in dB.

    Parameters
    ----------
    raw
        The spectra. Without a header they need --layout, such as 'uint16 1000x2048' for 1000
        spectra of 2048 samples. The spectrum is the last axis, or z in --axes.
    out
        Ending in .ome.tif or .ome.zarr.
    background
        Spectra recorded without a sample, of the same number type.
    chirp
        Each camera pixel's place on an even wavenumber grid: Chirp.data, text or NPY.
    dispersion
        auto finds the sharpest. Or none, or A2,A3 to multiply by exp(-i(A2 f² + A3 f³)), with f
        in samples from the middle.
    wavelengths
        FIRST,LAST in nm, which give the depth spacing.
    even_in
        What the samples are evenly spaced in, where there is no chirp.
    window
        The spectral window.
    subtract_mean
        Subtract the mean spectrum. This removes fixed lines, and any flat, level surface.
    """
    from pydantic import ValidationError

    from napari_octclf.core.files import check_output
    from napari_octclf.core.scan import explain
    from napari_octclf.importing.reconstruct import RawSettings, Recording, open_recording
    from napari_octclf.io.writers import write_scan

    named = {"auto": None, "none": (0, 0)}
    try:
        settings = RawSettings().but(
            dispersion=named[dispersion] if dispersion in named else pair(dispersion, "dispersion"),
            wavelengths_nm=pair(wavelengths, "wavelengths") if wavelengths else None,
            even_in=even_in or "not stated",
            window=window,
            subtract_mean=subtract_mean,
        )
    except ValidationError as error:
        raise OctclfError(explain(error)) from error
    check_output(out, "scan", [raw, background, chirp])
    recording = Recording(raw, options.description(), background, chirp, settings)
    with progress_bar() as progress:
        made = open_recording(recording, progress.part(0, 0.1))
        write_scan(out, made.scan, progress.part(0.1, 1))
    print_notes([*made.scan.notes, f"Wrote {out}"])
    if json:
        size = dict(zip("yxz", made.scan.shape, strict=True))
        print_json({"size": size, "dispersion": made.dispersion})


def stitch(
    *tiles: Path,
    out: Path,
    place: Annotated[tuple[str, ...], Parameter(negative="")] = (),
    options: ScanOptions = FROM_FILE,
    json: JsonFlag = False,
) -> None:
    """Join overlapping tiles, in any order, into one scan.

    Parameters
    ----------
    tiles
        Two or more volumes of one specimen.
    out
        Ending in .ome.zarr or .ome.tif.
    place
        Place a tile by hand: 3=0,900,0 puts the third tile at y, x, z pixels from the first.
        Tiles that overlap it follow it. Repeat the option for more.
    """
    from napari_octclf.acquisition.mosaic import Offset
    from napari_octclf.importing.reconstruct import stitch_files

    places = {}
    for text in place:
        found = _PLACE.fullmatch(text.replace(" ", ""))
        if found is None or not 2 <= int(found[1]) <= len(tiles):
            raise OctclfError(
                f"Cannot use --place '{text}'. Give a tile's number from 2 to {len(tiles)} and "
                "its y, x and z in pixels from tile 1, as in 2=0,900,0."
            )
        places[int(found[1]) - 1] = Offset(*(int(step or 0) for step in found.groups()[1:]))
    with progress_bar() as progress:
        layout, notes = stitch_files(tiles, out, options.description(), places, progress)
    print_notes([*notes, f"Wrote {out}"])
    if json:
        print_json({"offsets": [offset._asdict() for offset in layout.offsets]})
    else:
        for tile, (y, x, z) in zip(tiles, layout.offsets, strict=True):
            print(f"{tile}: y {y}, x {x}, z {z}")


COMMANDS = (maps, info, import_, patients, list_, relink, convert, reconstruct, stitch)
