import multiprocessing
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from runner.cache import Cache


def write(text):
    def produce(folder):
        (folder / "file").write_text(text)
        return {"said": text}

    return produce


def test_an_entry_is_made_once(tmp_path):
    first = Cache(tmp_path).fetch("key", write("one"))
    second = Cache(tmp_path).fetch("key", write("two"))
    assert (first.reused, second.reused) == (False, True)
    assert second.record == {"said": "one"}
    assert (second.folder / "file").read_text() == "one"


@pytest.mark.parametrize(
    "damage",
    [
        lambda files: (files / "file").unlink(),
        lambda files: (files / "file").write_text("o"),
        lambda files: (files.parent / "entry.json").write_text("{"),
        lambda files: (files.parent / "entry.json").write_text(
            (files.parent / "entry.json").read_text().replace('"format": 2', '"format": 1')
        ),
    ],
)
def test_a_damaged_or_foreign_entry_is_made_again(tmp_path, damage):
    damage(Cache(tmp_path).fetch("key", write("one")).folder)
    assert (Cache(tmp_path).fetch("key", write("two")).folder / "file").read_text() == "two"


def test_a_killed_writer_leaves_nothing_that_is_read(tmp_path):
    def die(folder):
        (folder / "half").write_text("half")
        os.kill(os.getpid(), signal.SIGKILL)

    writer = multiprocessing.get_context("fork").Process(
        target=lambda: Cache(tmp_path).fetch("key", die)
    )
    writer.start()
    writer.join()
    assert writer.exitcode == -signal.SIGKILL
    entry = Cache(tmp_path).fetch("key", write("whole"))
    assert [file.name for file in entry.folder.iterdir()] == ["file"]


def test_jobs_that_want_one_entry_at_once_make_it_once(tmp_path):
    calls = []

    def slow(folder):
        calls.append(folder)
        time.sleep(0.3)

    with ThreadPoolExecutor(4) as pool:
        entries = list(pool.map(lambda _: Cache(tmp_path).fetch("key", slow), range(4)))
    assert len(calls) == 1
    assert sorted(entry.reused for entry in entries) == [False, True, True, True]
