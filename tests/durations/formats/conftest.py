import pytest

from shardctl.durations.files import read_bytes
from shardctl.durations.formats import InputFile, read_timings


@pytest.fixture
def warned():
    return []


@pytest.fixture
def read(tmp_path, warned):
    """Read text or bytes as a timing file whose name says nothing about its kind."""

    def read(content, root=tmp_path, **options):
        path = tmp_path / "timings"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_timings(InputFile(path, read_bytes(path), warned.append, root=root, **options))

    return read
