import json
import ntpath
import os
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from uqpop import UqpopError, files
from uqpop.files import atomic_path, read_archive, write_archive

RECORD = {"name": "é", "inner": [{"values": np.arange(2000.0)}], "limit": np.inf, "n": np.int64(3)}


def load(path):
    return read_archive(path, {"thing": dict})


def test_an_archive_gives_back_its_record_under_the_exact_name(tmp_path):
    write_archive(tmp_path / "new" / "thing", "thing", RECORD)
    np.testing.assert_equal(load(tmp_path / "new" / "thing"), RECORD)


def test_a_failed_write_keeps_the_old_file_and_leaves_nothing_else(tmp_path):
    def interrupted():
        with atomic_path(tmp_path / "a.txt") as scratch:
            scratch.write_text("half")
            raise KeyboardInterrupt

    (tmp_path / "a.txt").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_write_follows_a_link_and_keeps_the_permissions(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(0o600)
    link.symlink_to(real)
    with atomic_path(link) as scratch:
        scratch.write_text("new")
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (
        True,
        "new",
        0o600,
    )


def test_only_a_file_is_ever_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "pipe", tmp_path / "pipe" / "inner"):
        with pytest.raises(UqpopError, match="Cannot write"):
            write_archive(path, "thing", {})
    assert (tmp_path / "pipe").is_fifo()


@pytest.mark.parametrize("path", [None, 3, "a\0b"])
def test_what_is_not_a_path_is_refused(path):
    with pytest.raises(UqpopError, match="path of a file"):
        write_archive(path, "thing", {})
    with pytest.raises(UqpopError, match="path of a file"):
        load(path)


def test_an_archive_neither_writes_nor_reads_a_pickle(tmp_path):
    objects = np.array([{}])
    with pytest.raises(TypeError):
        write_archive(tmp_path / "a.npz", "thing", {"objects": objects})
    np.savez(tmp_path / "a.npz", header=objects)
    with pytest.raises(UqpopError, match="damaged"):
        load(tmp_path / "a.npz")


def test_a_missing_file_another_kind_and_a_newer_format_are_each_named(tmp_path):
    path = tmp_path / "a.npz"
    with pytest.raises(UqpopError, match=r"Cannot read .*a\.npz"):
        load(path)
    write_archive(path, "prior", {})
    with pytest.raises(UqpopError, match="holds a prior, not a thing"):
        load(path)
    header = json.dumps({"format": 99, "uqpop": "9.0"}).encode()
    np.savez(path, header=np.frombuffer(header, np.uint8))
    with pytest.raises(UqpopError, match=r"format 99.*Upgrade"):
        load(path)


def test_an_array_whose_length_is_damaged_is_not_cut_short(tmp_path):
    path = tmp_path / "a.npz"
    write_archive(path, "thing", RECORD)
    path.write_bytes(path.read_bytes().replace(b"(2000,)", b"(1000,)"))
    with pytest.raises(UqpopError, match="damaged"):
        load(path)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.integers(-200, 600), st.integers(1, 255), st.booleans())
def test_a_damaged_archive_is_refused_or_still_whole(tmp_path_factory, place, bits, cut):
    path = tmp_path_factory.getbasetemp() / "damaged.npz"
    write_archive(path, "thing", RECORD)
    content = bytearray(path.read_bytes())
    content[place] ^= bits
    path.write_bytes(content[:place] if cut else content)
    try:
        found = load(path)
    except UqpopError:
        return
    np.testing.assert_equal(found, RECORD)


@pytest.mark.parametrize(
    ("file", "name"), [(r"C:\study\data\k.txt", "../data/k.txt"), (r"D:\big\s.npz", "D:/big/s.npz")]
)
def test_a_file_is_named_with_forward_slashes_by_windows_rules_too(monkeypatch, file, name):
    monkeypatch.setattr(files, "os", SimpleNamespace(path=ntpath))
    assert files.portable_name(file, r"C:\study\results") == name


def test_a_file_that_another_program_holds_is_kept_and_the_remedy_named(monkeypatch, tmp_path):
    def refuse(source, target):
        raise PermissionError(13, "Access is denied", source, None, target)

    (path := tmp_path / "results.csv").write_text("old")
    monkeypatch.setattr("pathlib.Path.replace", refuse)
    with pytest.raises(UqpopError, match="such as Excel, close it"), atomic_path(path) as scratch:
        scratch.write_text("new")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
