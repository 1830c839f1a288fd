"""The peak memory of one job on 500 evaluation images, and on 5,000, each from a cold cache.

Usage: image_memory.py FOLDER [OVERRIDE...], where FOLDER has train/ and 500 images in validation/.
"""

import sys
import tempfile
from pathlib import Path

import runner


def peak_mb(sample: Path, copies: int, overrides: tuple[str, ...]) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch) / "data"
        for image in sample.glob("validation/*/*"):
            folder = data / "validation" / image.parent.name
            folder.mkdir(parents=True, exist_ok=True)
            for number in range(copies):
                # Decoders ignore what follows the image, and it makes each file a new one.
                (folder / f"{number}-{image.name}").write_bytes(image.read_bytes() + bytes(number))
        (data / "train").symlink_to(sample.resolve() / "train")
        job = ["model=resnet18", "algorithm=quantization", f"data.path={data}", *overrides]
        metrics = runner.run([*job, f"output_dir={scratch}/outputs"]).metrics
    peaks = {name: round(mb) for name, mb in metrics.items() if name.startswith("peak_rss_mb/")}
    print(f"{metrics['eval_samples']} images: {peaks}")
    return max(peaks.values())


if __name__ == "__main__":
    few, many = (peak_mb(Path(sys.argv[1]), copies, tuple(sys.argv[2:])) for copies in (1, 10))
    print(f"Peak: {few} MB, then {many} MB, a change of {many / few - 1:+.1%}")
