import json
import os
from contextlib import closing

from runner.cache import Cache
from runner.cache.__main__ import main

BIG_BYTES = 4_000_000


def fetch(cache, letter):
    def write(folder):
        (folder / "weights").write_bytes(bytes(BIG_BYTES))

    return cache.fetch(f"stage-{letter * 32}", write)


def test_pruning_takes_the_least_recently_used_and_spares_what_a_job_holds(tmp_path, capsys):
    (tmp_path / "mine").mkdir()
    with closing(Cache(tmp_path)) as running:
        held = fetch(running, "a")
        with closing(Cache(tmp_path)) as done:
            old, recent = fetch(done, "b"), fetch(done, "c")
        for seconds, entry in enumerate((held, old), 1):
            os.utime(entry.folder.parent / "entry.json", (seconds, seconds))
        main([str(tmp_path), "--max-gb=0.009"])
        assert [entry.folder.exists() for entry in (held, old, recent)] == [True, False, True]
        assert "In use, so kept 1 entries 4.0 MB" in " ".join(capsys.readouterr().out.split())
    main([str(tmp_path), "--max-days=1"])
    assert [entry.folder.exists() for entry in (held, recent)] == [False, True]
    assert (tmp_path / "mine").exists()


def test_pruning_spares_what_only_looks_like_an_entry(tmp_path):
    with closing(Cache(tmp_path)) as cache:
        plain, annotated = fetch(cache, "a"), fetch(cache, "b")
    mine = [annotated.folder / "notes.txt"]
    for name in (f"photos-{'c' * 32}", f"export-{'d' * 32}.partial", f"index-{'e' * 32}"):
        (tmp_path / name / "files").mkdir(parents=True)
        mine.append(tmp_path / name / "files/mine.txt")
    for file in mine:
        file.write_text("mine")
    (tmp_path / name / "entry.json").write_text(json.dumps({"title": "An entry of my diary"}))
    main([str(tmp_path), "--max-gb=0"])
    assert not plain.folder.exists()
    assert [file.read_text() for file in mine] == ["mine"] * 4
