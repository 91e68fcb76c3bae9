import os

import numpy as np

from napari_octclf.study.cache import GIB, ArrayCache, CacheLimit


def test_the_cache_keeps_to_its_limit_by_dropping_what_was_used_longest_ago(tmp_path):
    cache, block = ArrayCache(tmp_path, limit=CacheLimit(gib=0.1)), np.zeros(30 * 2**20, np.uint8)
    for key in "abc":
        cache.put(key, block)
    for path in tmp_path.iterdir():
        os.utime(path, (1e9, 1e9))
    cache.get("a")
    cache.get("c")
    cache.put("d", block)
    assert [key for key in "abcd" if cache.get(key) is not None] == ["a", "c", "d"]
    assert cache.size_bytes() <= 0.1 * GIB
    np.savez(tmp_path / "my scan.npz", block[:9])
    cache.trim(0)
    assert [path.name for path in tmp_path.iterdir()] == ["my scan.npz"]
