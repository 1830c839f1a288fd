"""Shows the cache's size, and prunes it. Entries that a running job uses stay."""

import argparse
import math
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from runner.cache.prune import Stored, contents, prune
from runner.core.errors import UserError
from runner.core.locks import posix_locks

DAY = 24 * 60 * 60


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m runner.cache", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("outputs/cache"))
    parser.add_argument("--max-gb", type=_amount, help="remove the least recently used above this")
    parser.add_argument("--max-days", type=_amount, help="remove what has gone unused for longer")
    options = parser.parse_args(arguments)
    if not options.folder.is_dir():
        sys.exit(f"Error: {options.folder} is not a folder. Give the jobs' cache.dir.")
    try:
        posix_locks()
    except UserError as error:
        sys.exit(f"Error: {error}")
    if options.max_gb is not None or options.max_days is not None:
        removed, in_use = prune(
            options.folder,
            keep_bytes=math.inf if options.max_gb is None else options.max_gb * 1e9,
            used_since=0 if options.max_days is None else time.time() - options.max_days * DAY,
        )
        print(_line("Removed", removed))
        if in_use:
            print(_line("In use, so kept", in_use))
        print()
    entries, by_kind = contents(options.folder), defaultdict(list)
    for entry in entries:
        by_kind[entry.kind].append(entry)
    for kind, some in sorted(by_kind.items()):
        print(_line(kind, some))
    print(_line("Total", entries))


def _line(title: str, entries: Sequence[Stored]) -> str:
    megabytes = sum(entry.size for entry in entries) / 1e6
    return f"{title:<18}{len(entries):>5} entries {megabytes:>12,.1f} MB"


def _amount(text: str) -> float:
    if not float(text) >= 0:
        raise argparse.ArgumentTypeError("it should be 0 or more")
    return float(text)


if __name__ == "__main__":
    main()
