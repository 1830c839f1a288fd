import stat

import pytest

from runner.core.files import clone_or_copy, filled_aside, written_aside


def test_two_writers_of_one_file_each_write_it_whole(tmp_path):
    file = tmp_path / "out.csv"
    with written_aside(file) as first:
        first.write_text("first" * 100)
        with written_aside(file) as second:
            second.write_text("second")
        assert file.read_text() == "second"
    assert file.read_text() == "first" * 100
    assert list(tmp_path.iterdir()) == [file]


def test_a_replaced_file_stays_private_throughout_and_its_link_stays_a_link(tmp_path):
    (file := tmp_path / "private").touch(0o600)
    (link := tmp_path / "link").symlink_to(file)
    with written_aside(link) as aside:
        assert stat.S_IMODE(aside.stat().st_mode) == 0o600
        aside.write_text("new")
    assert (link.is_symlink(), file.read_text()) == (True, "new")
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_a_folder_with_files_is_never_replaced(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/mine").touch()
    with pytest.raises(OSError, match="not empty"), filled_aside(tmp_path / "model") as aside:
        (aside / "ours").touch()
    assert [path.name for path in tmp_path.rglob("*")] == ["model", "mine"]


def test_writing_into_a_delivered_file_changes_no_other(tmp_path):
    (cached := tmp_path / "cached").write_bytes(bytes(5_000_000))
    clone_or_copy(cached, delivered := tmp_path / "delivered")
    with delivered.open("r+b") as file:
        file.write(b"edited")
    assert cached.read_bytes() == bytes(5_000_000) != delivered.read_bytes()
    assert delivered.stat().st_size == 5_000_000
