"""The cache that holds the local stack's programs."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from payonce.local.downloads import cached


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def test_what_an_interrupted_download_left_is_thrown_away():
    def interrupted(folder):
        (folder / "half").touch()
        raise ConnectionError

    with pytest.raises(ConnectionError):
        cached("tool", interrupted)
    folder = cached("tool", lambda folder: (folder / "whole").touch())
    assert (folder / "whole").exists()
    assert not (folder / "half").exists()


def test_many_at_once_download_once():
    downloads = []

    def download(folder):
        downloads.append(folder)
        (folder / "whole").write_bytes(bytes(10_000_000))

    with ThreadPoolExecutor(8) as threads:
        sizes = set(threads.map(lambda _: (cached("tool", download) / "whole").stat().st_size, range(8)))
    assert (len(downloads), sizes) == (1, {10_000_000})
