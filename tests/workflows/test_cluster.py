import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from distributed import LocalCluster
from threadpoolctl import threadpool_info

from napari_octclf.core import parallel
from napari_octclf.core.errors import Cancelled, OctclfError
from napari_octclf.core.progress import Progress
from napari_octclf.features.haralick import Haralick
from napari_octclf.workflows.cluster import LOCAL, Runner
from napari_octclf.workflows.predict import predict_study
from napari_octclf.workflows.train import train
from napari_octclf.workflows.validate import validate
from tests.textures import fill, small


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, processes=True, **options) as started:
        yield Runner(started.scheduler_address)


def test_a_cluster_gives_the_same_results_and_reports_a_bad_scan(study, cluster):
    first, *_ = fill(study, patients=3)
    study.locate(study.state.scans[first].source).write_bytes(b"spoilt")
    there = validate(study, small(), runner=cluster)
    model = train(study, small(), runner=cluster)
    findings = predict_study(study, model, runner=cluster)
    study.cache.trim(0)
    assert validate(study, small()) == there
    assert predict_study(study, model) == findings
    order = [
        study.state.patient_of(study.state.scans[each.scan_id]).name for each in findings.scans
    ]
    assert findings.scans[0].scan_id == first
    assert all(name.startswith("Tumour") for name in order[1:7])
    assert [each.scan_id for each in findings.scans if each.problem] == [first]


def test_a_package_that_the_workers_lack_is_named(cluster, tmp_path, monkeypatch):
    (tmp_path / "only_here.py").write_text("class Part: pass")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(OctclfError, match="lacks the package only_here"):
        cluster.map(lambda *_: 0, __import__("only_here").Part(), range(2))


def test_two_pieces_go_to_two_workers(cluster):
    assert len(set(cluster.map(lambda *_: os.getpid(), None, range(2)))) == 2


def test_a_killed_worker_loses_nothing(cluster, tmp_path):
    def work(shared, item, _):
        if item == 5 and not Path(shared["mark"]).exists():
            Path(shared["mark"]).touch()
            os._exit(1)
        return item * shared["factor"]

    shared = {"mark": str(tmp_path / "died"), "factor": 3}
    assert cluster.map(work, shared, range(12)) == [3 * item for item in range(12)]
    assert (tmp_path / "died").exists()


def test_an_interrupted_run_resumes_from_the_cache(study, monkeypatch):
    fill(study)
    progress, done, extract = Progress(), [], Haralick.extract

    def counted(*given):
        features = extract(*given)
        done.append(1)
        if len(done) >= 8:
            progress.stop.set()
        return features

    monkeypatch.setattr(Haralick, "extract", counted)
    with pytest.raises(Cancelled):
        validate(study, small(), progress=progress)
    assert 8 <= len(done) < 20
    assert len(validate(study, small()).scores) == len(done) == 20


def test_a_failing_piece_raises_its_own_error():
    def work(_, item, __):
        raise OctclfError(f"piece {item}")

    with pytest.raises(OctclfError, match="piece"):
        LOCAL.map(work, None, range(4))


def test_a_cluster_without_workers_says_so(monkeypatch):
    monkeypatch.setattr("napari_octclf.workflows.cluster._NO_WORKERS_S", 0.3)
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as empty,
        pytest.raises(OctclfError, match="has no workers"),
    ):
        Runner(empty.scheduler_address).map(lambda *_: 0, None, range(2))


def test_the_blas_limit_lasts_until_the_last_of_two_overlapping_jobs_ends():
    def limits():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    def work(events, *_):
        events[0].set()
        assert events[1].wait(60)
        return limits()

    LOCAL.map(lambda *_: 0, None, [0])
    first, second = ([threading.Event(), threading.Event()] for _ in range(2))
    with ThreadPoolExecutor(2) as pool:
        before, jobs = limits(), []
        for events in (first, second):
            jobs.append(pool.submit(LOCAL.map, work, events, [0]))
            assert events[0].wait(60)
        for events, job in zip((first, second), jobs, strict=True):
            events[1].set()
            assert job.result() == [{1}]
        assert limits() == before


@pytest.mark.parametrize("pieces", [2, 9])
def test_pieces_and_their_kernels_share_one_pool(monkeypatch, pieces):
    monkeypatch.setattr(parallel, "THREADS", 4)
    threads = set()

    def kernel(value):
        threads.add(threading.current_thread())
        time.sleep(0.002)
        return value * 2

    def work(_, item, progress):
        return parallel.thread_map(kernel, range(item, item + 12), progress)

    expected = [list(range(2 * item, 2 * item + 24, 2)) for item in range(pieces)]
    assert LOCAL.map(work, None, range(pieces)) == expected
    assert len(threads) <= 4
