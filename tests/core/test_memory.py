import mmap
import sys
import time

import psutil
import pytest

from runner.core.memory import MappedWeights, peak_memory


def test_a_peak_belongs_to_the_block_that_made_it():
    with peak_memory() as large:
        held = b"x" * 300_000_000
        time.sleep(0.5)
        del held
    with peak_memory() as small:
        pass
    assert large() - small() > 250


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists a process's mappings")
def test_a_server_does_not_keep_every_line_of_a_mapped_table(tmp_path):
    (file := tmp_path / "openvino_model.bin").write_bytes(b"x" * 100_000_000)
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ) as table:
        weights = MappedWeights()
        for start in range(0, len(table), 1_000_000):
            assert table[start : start + 1_000_000].count(b"x") == 1_000_000
            weights.release_if_grown()
        (mapping,) = (one for one in psutil.Process().memory_maps() if one.path == str(file))
        assert mapping.rss < 25e6
