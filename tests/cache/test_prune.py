import os
from contextlib import closing

from runner.cache import Cache
from runner.cache.__main__ import main
from runner.core.files import BIG_BYTES, link_or_copy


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


def test_a_delivered_file_outlives_its_entry_and_an_edit_of_it_is_never_read_back(tmp_path):
    with closing(Cache(tmp_path / "cache")) as cache:
        cached = fetch(cache, "a").folder / "weights"
    link_or_copy(cached, delivered := tmp_path / "delivered")
    delivered.chmod(0o644)
    with delivered.open("r+b") as file:
        file.write(b"edited")
    os.utime(delivered, (1, 1))
    with closing(Cache(tmp_path / "cache")) as cache:
        assert (fetch(cache, "a").folder / "weights").read_bytes() == bytes(BIG_BYTES)
    main([str(tmp_path / "cache"), "--max-gb=0"])
    assert not cached.exists()
    assert delivered.stat().st_size == BIG_BYTES
