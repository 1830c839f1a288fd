"""Creates MLflow's SQLite file so that an interruption never leaves a part of one."""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from runner.core.files import written_aside

# MLflow's migrations write these before the store is complete.
BOOKKEEPING_TABLES = ("alembic_version", "workspaces")


def ensure_database(file: Path) -> None:
    """Call it with the store's lock held. A file that holds any data is left as it is."""
    from mlflow import MlflowClient

    if file.exists() and not _was_never_finished(file):
        return
    with tempfile.TemporaryDirectory() as folder, written_aside(file) as aside:
        MlflowClient(f"sqlite:///{folder}/new.db").get_experiment_by_name("Default")
        shutil.copyfile(f"{folder}/new.db", aside)  # MLflow keeps the first one open
        for suffix in ("-journal", "-wal", "-shm"):
            Path(f"{file}{suffix}").unlink(missing_ok=True)


def _was_never_finished(file: Path) -> bool:
    """A finished store has at least the default experiment, which MLflow adds last."""
    with closing(sqlite3.connect(file, timeout=60)) as database:
        tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        quoted = (name.replace('"', '""') for (name,) in tables if name not in BOOKKEEPING_TABLES)
        return not any(database.execute(f'SELECT 1 FROM "{name}"').fetchone() for name in quoted)
