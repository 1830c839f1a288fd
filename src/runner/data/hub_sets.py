"""Loads a data set from the hub, or from a folder in the hub's layout. It never runs its code."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from runner.config import DataConfig
from runner.core.errors import UserError
from runner.core.hub import cached_folder, explain_failure, is_reachable

HAS_A_SCRIPT = "Dataset scripts are no longer supported"
COMMIT = re.compile(r"[0-9a-f]{40}")
LOCAL_COPY = "data.path=FOLDER instead of data= or data.id"


def load_hub_set(data: DataConfig) -> dict[str, Any]:
    """Returns the data set's rows by split."""
    import datasets

    is_local = Path(str(data.id)).exists()
    is_offline = not is_local and not is_reachable(str(data.id), "dataset")
    if is_offline:
        datasets.config.HF_HUB_OFFLINE = True  # so that it goes straight to its cache
    try:
        with _audio_as_files():
            if is_offline and data.revision:
                loaded = _cached_revision(data, data.revision)
            else:
                loaded = _load(data, is_local=is_local)
    except UserError:
        raise
    except Exception as error:
        raise explain_failure(error, f"the data set {data.id}", LOCAL_COPY) from error
    return {str(split).lower(): rows for split, rows in loaded.items()}


def _load(data: DataConfig, *, is_local: bool) -> Any:
    import datasets

    try:
        return datasets.load_dataset(data.id, data.subset, revision=data.revision)
    except RuntimeError as error:
        folder = HAS_A_SCRIPT in str(error) and _parquet_folder(data, is_local=is_local)
        if not folder:
            raise
        return datasets.load_dataset("parquet", data_dir=str(folder))


def _cached_revision(data: DataConfig, revision: str) -> Any:
    """Offline, `datasets` would give its latest copy, of whichever revision that is."""
    import datasets

    latest = datasets.load_dataset_builder(data.id, data.subset)
    snapshot = cached_folder(str(data.id), revision, "dataset")
    commit = revision if COMMIT.fullmatch(revision) else snapshot and snapshot.name
    # Each copy's folder is named after its commit.
    if not commit or not Path(latest.cache_dir).with_name(commit).is_dir():
        raise UserError(
            f"Cannot load the data set {data.id}: the hub cannot be reached, and no cached copy "
            f"is of data.revision={revision}. Run once with a connection, or say {LOCAL_COPY}."
        )
    names = {"repo_id": latest.repo_id, "dataset_name": latest.dataset_name}
    config = {"config_name": latest.config.name, "version": Path(latest.cache_dir).parent.name}
    return type(latest)(**names, **config, hash=commit).as_dataset()


@contextmanager
def _audio_as_files() -> Iterator[None]:
    """`datasets` asks for torchcodec and FFmpeg even to store a clip's path. We decode it later."""
    import datasets

    encode = datasets.Audio.encode_example

    def keep_file(feature: Any, value: Any) -> Any:
        if isinstance(value, str | Path):
            return {"bytes": None, "path": str(value)}
        if isinstance(value, dict) and "array" not in value:
            return {"bytes": value.get("bytes"), "path": value.get("path")}
        return encode(feature, value)

    datasets.Audio.encode_example = keep_file
    try:
        yield
    finally:
        datasets.Audio.encode_example = encode


def _parquet_folder(data: DataConfig, *, is_local: bool) -> Path | None:
    """Finds the Parquet files of a data set that also has an old loading script."""
    from huggingface_hub import snapshot_download

    root, inner = str(data.id), data.subset or "data"
    if not is_local:
        root = snapshot_download(
            root, repo_type="dataset", revision=data.revision, allow_patterns=f"{inner}/*.parquet"
        )
    folder = Path(root, inner)
    return folder if any(folder.rglob("*.parquet")) else None
