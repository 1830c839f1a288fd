"""Saves a job's baseline as a transformers checkpoint, so that a peer starts from the same weights.

Usage: save_baseline.py FOLDER OVERRIDE...
"""

import sys

from transformers import AutoTokenizer

import runner


def main(folder: str, *overrides: str) -> None:
    job = runner.run([*overrides, "algorithm=none", "benchmark.enabled=false"]).folder
    runner.load(job).save_pretrained(folder)
    AutoTokenizer.from_pretrained(job / "model").save_pretrained(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
