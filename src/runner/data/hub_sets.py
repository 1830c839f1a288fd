"""Loads a data set from the hub, or from a folder in the hub's layout. It never runs its code."""

from pathlib import Path
from typing import Any

from runner.config import DataConfig
from runner.hub import explain_failure, is_reachable

HAS_A_SCRIPT = "Dataset scripts are no longer supported"


def load_hub_set(data: DataConfig) -> dict[str, Any]:
    """By split."""
    import datasets

    is_local = Path(str(data.id)).exists()
    if not is_local and not is_reachable(str(data.id), "dataset"):
        datasets.config.HF_HUB_OFFLINE = True  # so that it goes straight to its cache
    try:
        try:
            loaded = datasets.load_dataset(data.id, data.subset, revision=data.revision)
        except RuntimeError as error:
            folder = HAS_A_SCRIPT in str(error) and _parquet_folder(data, is_local=is_local)
            if not folder:
                raise
            loaded = datasets.load_dataset("parquet", data_dir=str(folder))
    except Exception as error:
        raise explain_failure(
            error, f"the data set {data.id}", "data.path=FOLDER instead of data= or data.id"
        ) from error
    return {str(split).lower(): rows for split, rows in loaded.items()}


def _parquet_folder(data: DataConfig, *, is_local: bool) -> Path | None:
    """Some sets keep their old loading script beside their rows."""
    from huggingface_hub import snapshot_download

    root, inner = str(data.id), data.subset or "data"
    if not is_local:
        root = snapshot_download(
            root, repo_type="dataset", revision=data.revision, allow_patterns=f"{inner}/*.parquet"
        )
    folder = Path(root, inner)
    return folder if any(folder.rglob("*.parquet")) else None
