import napari
import numpy as np
import pytest
import shapely
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer, Shapes

import napari_octclf as octclf
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.scan import Plane, Scan, ScanDescription, Spacing
from napari_octclf.gui import layers
from napari_octclf.gui.exchange import LayerExchange
from napari_octclf.gui.layers import LayerGrid
from napari_octclf.study.placement import regions_on_scan
from napari_octclf.workflows.predict import predict_scan

STATED = ScanDescription(spacing=Spacing(z=7, y=20, x=10), refractive_index=1.4, scale="db")
VOLUME = Scan(np.random.default_rng(0).random((12, 14, 16), np.float32), STATED)


@pytest.mark.parametrize("axes", ["zyx", "yzx", "yxz"])
def test_a_map_lies_over_its_a_lines_and_the_scan_comes_back_whole(axes):
    image = Layer.create(*layers.scan_layer(VOLUME, "scan", axes))
    scan, grid = layers.scan_of(image, ScanDescription())
    np.testing.assert_array_equal(scan.data[:], VOLUME.data)
    assert dict(scan.spacing) == pytest.approx(dict(STATED.spacing))
    assert (scan.description.scale, scan.description.refractive_index) == ("db", 1.4)
    image.translate = (30, -20, 100)
    flat = Layer.create(
        *layers.map_layer(LayerGrid.of_layer(image, axes), "map", scan.data[..., 0])
    )
    assert set(map(str, flat.units)) == {"micrometer"}
    for z in (0, 15):
        world = image.data_to_world([{"y": 3, "x": 9, "z": z}[axis] for axis in grid.axes])
        at = tuple(np.round(flat.world_to_data(world)).astype(int))
        assert flat.data[at] == VOLUME.data[3, 9, 0]


def test_only_a_length_counts_as_spacing_and_axes_are_never_guessed():
    half = Scan(VOLUME.data, ScanDescription(spacing=Spacing(z=7, x=10)))
    image = Layer.create(*layers.scan_layer(half, "scan"))
    assert tuple(image.scale) == (1, 7, 10)
    assert layers.scan_of(image, ScanDescription())[0].spacing == half.spacing
    other = Image(VOLUME.data, scale=(0.02, 0.01, 3), units=("mm", "mm", "pixel"))
    with pytest.raises(OctclfError, match="which axis"):
        layers.scan_of(other, ScanDescription())
    spacing = layers.scan_of(other, ScanDescription(axes="yxz"))[0].spacing
    assert dict(spacing) == pytest.approx({"y": 20, "x": 10, "z": None})


def test_shapes_and_paint_are_placed_on_the_plane_they_were_drawn_in():
    grid = LayerGrid.of_scan(VOLUME, "zyx")
    box = np.array([[2, 3], [2, 9], [6, 9], [6, 3]])
    in_mm = Shapes([box * (0.02, 0.01)], shape_type="ellipse", units=("mm", "mm"))
    (oval,) = layers.outlines_of(in_mm, grid)
    assert oval.outline.bounds == pytest.approx((3, 2, 9, 6), abs=1e-3)
    assert oval.outline.area == pytest.approx(np.pi * 6, rel=0.01)
    upright = Shapes([np.insert(box, 1, 5, axis=1)], shape_type="polygon", **grid.placing("zyx"))
    (side,) = layers.outlines_of(upright, grid)
    assert (side.plane, side.bscan, side.outline.bounds) == (Plane.BSCAN, 5, (3, 2, 9, 6))
    paint = np.zeros(grid.shape, np.uint8)
    paint[4, 2:7, 3:10], paint[8:12, 9, 1:5] = 1, 2
    found = layers.outlines_of(Labels(paint), grid)
    assert [(each.plane, each.bscan) for each in found] == [(Plane.ENFACE, None), (Plane.BSCAN, 9)]
    assert found[0].outline.bounds == pytest.approx((2.5, 1.5, 9.5, 6.5), abs=0.5)
    assert found[1].outline.bounds == pytest.approx((0.5, 7.5, 4.5, 11.5), abs=0.5)


def test_a_study_goes_out_to_layers_and_layers_come_in(user, workspace, tiny_study):
    study, session, viewer = user.open(tiny_study.folder), workspace.session, ViewerModel()
    exchange = LayerExchange(viewer, workspace, session, session.learning, workspace.desk)
    record, ring = session.scan, shapely.box(4, 6, 30, 20) - shapely.box(10, 10, 15, 15)
    with study.edit("Draw") as edit:
        region = next(iter(study.state.regions.values()))
        place = {"plane": Plane.ENFACE, "slide_id": None, "scan_id": record.id}
        edit.put(region.but(id=0, outline=ring, class_id=edit.tissue_class("Ring").id, **place))
    found = predict_scan(study, octclf.train(study, "haralick-2d").model, record.id)
    session.learning.prediction.set(found)
    exchange.send()
    user.wait()
    named = {layer.name.rpartition(": ")[2]: layer for layer in viewer.layers}
    assert {"surface", "tissue", "composite", "attenuation (1/mm)"} < set(named)
    np.testing.assert_array_equal(named["prediction"].data, found.calls)
    spacing = record.description.spacing
    assert (
        tuple(named["regions"].scale) == tuple(named["prediction"].scale) == (spacing.y, spacing.x)
    )
    back = layers.outlines_of(named["regions"], LayerGrid.of_layer(viewer.layers[0], "zyx"))
    assert (next(each for each in back if each.label == "Ring").outline ^ ring).area < 1e-3

    before = study.state.regions
    user.answer(named["regions"].name, named["prediction"].name)
    exchange.take_regions()
    assert study.state.regions == before
    with pytest.raises(OctclfError, match="a model's prediction"):
        exchange.take_regions()

    pixels = np.random.default_rng(1).integers(0, 255, (40, 60), np.uint8)
    viewer.add_image(pixels, name="mine", scale=(0.004, 0.01), units=("mm", "mm"))
    user.answer("mine", "One B-scan, depth downwards", "New patient")
    exchange.take_scan()
    user.wait()
    assert study.state.patient_of(session.scan).name == "New patient"
    assert dict(session.scan.description.spacing) == pytest.approx({"z": 4, "y": None, "x": 10})
    np.testing.assert_array_equal(session.prepared.scan.data[0].T, pixels)
    viewer.add_labels(np.pad(np.ones((10, 20), int), ((5, 25), (30, 10))), name="paint")
    user.answer("paint", "HGS")
    exchange.take_regions()
    (placed,) = regions_on_scan(study.state, session.scan.id)
    assert (study.state.classes[placed.region.class_id].name, placed.plane) == ("HGS", Plane.BSCAN)
    assert placed.outline.area == pytest.approx(200, rel=0.1)
    assert placed.outline.contains(shapely.Point(40, 10))


def test_the_small_widgets_give_what_python_gives(stranger, tiny_study, tmp_path, qtbot):
    scan = octclf.open_scan(tiny_study.locate(tiny_study.state.scans[1].source))
    model, maps = octclf.train(tiny_study, "haralick-2d"), octclf.maps(scan)
    model.save(tmp_path / "model.octclf")
    viewer = napari.Viewer()

    def run(title, **settings):
        _, tool = viewer.window.add_plugin_dock_widget("napari-octclf", title)
        for name, value in settings.items():
            getattr(tool, name).value = value
        tool.run.native.click()
        qtbot.waitUntil(lambda: tool.run.text == "Run", timeout=120_000)
        assert not stranger.faults
        return viewer.layers[-1]

    viewer.add_image(np.asarray(scan.data[:]).transpose(2, 0, 1))
    run("Tissue surface")
    assert "which axis" in stranger.told.pop()
    assert run("Tissue surface", axes="zyx").data.shape == maps.surface.shape
    run("Attenuation map", axes="zyx")
    assert "spacing" in stranger.told.pop()
    viewer.layers.clear()

    viewer.add_layer(Layer.create(*layers.scan_layer(scan, "scan", "zyx")))
    np.testing.assert_array_equal(run("Tissue surface").data, maps.surface)
    np.testing.assert_allclose(run("Attenuation map").data, maps.attenuation, rtol=1e-4)
    composite = run("Multilayer composite").data
    np.testing.assert_array_equal(composite, scan.prepared.composite())
    painted = run("Predict with a model", model=tmp_path / "model.octclf")
    np.testing.assert_array_equal(painted.data, model.predict(scan).classes)
    mask = viewer.add_labels(maps.tissue * np.uint8(3))
    (row,) = run("Features of regions", regions=mask).features.to_dict("records")
    assert row["class"] == 3
    assert len(row) > 300
    assert row["pixels"] == pytest.approx(maps.tissue.sum(), rel=0.02)
    viewer.close()
