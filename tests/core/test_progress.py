import pytest

from napari_octclf.core.errors import Cancelled, OctclfError
from napari_octclf.core.files import writing
from napari_octclf.core.parallel import thread_map
from napari_octclf.core.progress import Progress


def test_nested_parts_report_their_share_of_the_whole():
    seen = []
    for _, step in Progress(lambda done, _: seen.append(done)).part(0.5, 1).steps("ab"):
        step.report(0.5)
    assert seen == [0.5, 0.625, 0.75, 0.875]


def test_cancelling_stops_a_thread_map_early():
    progress, done = Progress(), []

    def work(item):
        progress.stop.set()
        progress.check()
        done.append(item)

    with pytest.raises(Cancelled):
        thread_map(work, range(100), progress)
    assert not done


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("old")

    def fill_the_disk():
        with writing(path) as draft:
            draft.write_text("half")
            raise OSError(28, "No space left on device")

    with pytest.raises(OctclfError, match=r"table\.csv: No space left"):
        fill_the_disk()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
