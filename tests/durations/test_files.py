import bz2
import gzip
import lzma
import os
import subprocess
import sys
import zipfile

import pytest

from shardctl.durations.errors import ShardctlError
from shardctl.durations.files import read_text, read_utf8
from shardctl.durations.store.store_file import load_store
from shardctl.durations.writing import write_atomic

TEXT = "test_café: 1s\r\ntest_b: 2s\r"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "my tïmings"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_text_reads_the_same_however_it_was_saved(path, encoding, pack):
    path.write_bytes(pack(TEXT.encode(encoding)))
    assert read_text(path) == "test_café: 1s\ntest_b: 2s\n"


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("name", ["É", "größe", "año", "µs", "5€", "Ærø", "90°", "it\u2019s"])
@pytest.mark.parametrize("plain_lines", [0, 20_000])
def test_one_accented_name_reads_rightly_in_a_short_or_long_file(path, encoding, name, plain_lines):
    text = "test_plain\n" * plain_lines + f"test_{name}\n"
    path.write_bytes(text.encode(encoding))
    assert read_text(path) == text


@pytest.mark.parametrize("data", [b"", b"\xef\xbb\xbf"])
def test_an_empty_file_is_empty_text_without_a_warning(path, data):
    path.write_bytes(data)
    script = (
        f"import pathlib, {read_text.__module__} as m; print(m.read_text(pathlib.Path('{path}')))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("\n", "")


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode("utf-16-le"),
        TEXT.encode("utf-16")[:-1],
        "test_あ、".encode("shift-jis"),
        b'<?xml version="1.0" encoding="utf-8"?><a b="\xe9"/>',
    ],
    ids=["UTF-16 without a mark", "half a character", "Shift JIS", "not as declared"],
)
def test_bytes_that_fit_no_known_encoding_are_refused_and_not_guessed_at(path, data):
    path.write_bytes(data)
    with pytest.raises(ShardctlError, match="is not a text file"):
        read_text(path)


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_an_own_file_reads_the_same_in_every_form_of_unicode(path, encoding):
    path.write_bytes('{"café": 1}'.encode(encoding))
    assert read_utf8(path) == '{"café": 1}'.encode()


@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"])
def test_a_damaged_byte_in_a_store_is_not_taken_for_another_encoding(path, mark):
    path.write_bytes(mark + b'{"caf\xe9": 1}')
    with pytest.raises(ShardctlError, match="JSON"):
        load_store(path)


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
@pytest.mark.parametrize("ending", [b"", b"\xff" * 40])
def test_a_damaged_archive_is_refused(path, pack, ending):
    path.write_bytes(pack(TEXT.encode())[:-14] + ending)
    with pytest.raises(ShardctlError, match="damaged or cut off"):
        read_utf8(path)


def test_an_archive_that_expands_out_of_proportion_is_refused(path):
    path.write_bytes(gzip.compress(bytes(1 << 20)) * 900)
    with pytest.raises(ShardctlError, match="larger than the limit of 32 MiB"):
        read_utf8(path)


def test_an_oversized_file_is_refused(path):
    path.touch()
    os.truncate(path, 2 << 30)
    with pytest.raises(ShardctlError, match="larger than the limit of 1024 MiB"):
        read_utf8(path)


def test_a_workbook_is_refused_with_the_remedy(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("xl/workbook.xml", "")
    with pytest.raises(ShardctlError, match="save a workbook as CSV"):
        read_utf8(path)


def test_a_binary_or_missing_file_is_named(path):
    with pytest.raises(ShardctlError, match="my tïmings: cannot be read"):
        read_text(path)
    path.write_bytes(b"\x89PNG\0\0")
    with pytest.raises(ShardctlError, match="is not a text file"):
        read_text(path)


def test_replacing_a_file_keeps_its_mode_and_links(path):
    path.write_text("old")
    path.chmod(0o640)
    link = path.with_name("link")
    link.symlink_to(path)
    write_atomic(link, b"new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o640)


def test_a_full_disk_leaves_the_old_file_and_no_other(path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    path.write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ShardctlError, match="No space left"):
        write_atomic(path, b"new")
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]
