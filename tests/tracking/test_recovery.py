"""What a kill leaves behind never breaks the next job, and does not stay."""

import os
import signal
import sqlite3
from contextlib import closing

import pytest
import sqlalchemy
from mlflow import MlflowClient
from mlflow.store.tracking.dbmodels.initial_models import Base
from processes import results, store

from runner import Result, UserError
from runner.tracking.abandoned import close_abandoned_jobs, marked_as_running
from runner.tracking.job_run import Tracker
from runner.tracking.store import Store


def new_store(folder):
    return Store.named_by({"output_dir": folder}, folder)


def start_run(own_store, folder):
    folder.mkdir(parents=True, exist_ok=True)
    result = Result(status="finished", folder=folder)
    Tracker(own_store, {"tracking": {}}, result).start()
    return result


def test_an_interrupted_creation_leaves_no_store(tmp_path):
    def interrupt(connection, cursor, statement, *rest):
        if "CREATE TABLE latest_metrics" in statement:
            raise KeyboardInterrupt

    sqlalchemy.event.listen(sqlalchemy.Engine, "after_cursor_execute", interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            new_store(tmp_path).client  # noqa: B018
    finally:
        sqlalchemy.event.remove(sqlalchemy.Engine, "after_cursor_execute", interrupt)
    assert [file.name for file in tmp_path.iterdir() if file.suffix != ".lock"] == []
    assert start_run(new_store(tmp_path), tmp_path / "job").mlflow_run_id


def test_a_store_whose_creation_was_interrupted_is_made_again(tmp_path):
    engine = sqlalchemy.create_engine(uri := f"sqlite:///{tmp_path}/mlflow.db")
    Base.metadata.create_all(engine)
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE experiment_tags (key TEXT)")
    engine.dispose()
    run = start_run(new_store(tmp_path), tmp_path / "job").mlflow_run_id
    assert MlflowClient(uri).get_run(run).info.status == "RUNNING"
    assert new_store(tmp_path).client.get_run(run)


def test_a_database_that_holds_data_is_never_replaced(tmp_path):
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as database:
        database.executescript("CREATE TABLE notes (text TEXT); INSERT INTO notes VALUES ('mine')")
    start_run(new_store(tmp_path), tmp_path / "job")
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as database:
        assert database.execute("SELECT * FROM notes").fetchall() == [("mine",)]


def test_only_dead_jobs_are_closed(tmp_path):
    own_store, folders = new_store(tmp_path), tmp_path / "runs"
    names = ("live", "killed", "deleted", "released", "released_and_dead", "own")
    jobs = {name: start_run(own_store, folders / name) for name in names}
    (folders / "deleted").rmdir()
    (folders / "killed/.running").touch()
    for name in ("released", "released_and_dead"):  # release 0.1 leaves no marker
        (folders / name / "memory.csv").touch()
    os.utime(folders / "released_and_dead/memory.csv", (0, 0))
    with marked_as_running(folders / "live"):
        for name in ("live", "killed", "released"):
            (folders / name / ".scratch-a").mkdir()
        close_abandoned_jobs(own_store, jobs["own"], tmp_path)
        with (
            pytest.raises(UserError, match="Another job is running"),
            marked_as_running(folders / "live"),
        ):
            pass
    statuses = {
        name: own_store.client.get_run(job.mlflow_run_id).info.status for name, job in jobs.items()
    }
    assert [name for name in names if statuses[name] == "RUNNING"] == ["live", "released", "own"]
    assert {path.parent.name for path in folders.glob("*/.scratch-a")} == {"live", "released"}


@pytest.mark.slow
def test_the_next_job_closes_one_that_was_killed(launch, classifier_folder, tmp_path):
    job = (f"model.id={classifier_folder}", "algorithm=none")
    process = launch(*job, "benchmark.seconds=600")
    for line in process.stdout:
        if line.startswith("evaluate"):
            break
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    assert list(tmp_path.glob("outputs/runs/*/.scratch-*"))

    process = launch(*job)
    printed = process.communicate(timeout=600)[0]
    assert process.returncode == 0, printed
    assert [job["status"] for job in results(tmp_path)] == ["finished"]
    assert not list(tmp_path.glob("outputs/runs/*/.*"))
    runs = store(tmp_path).search_runs(["1"], order_by=["start_time"])
    assert [run.info.status for run in runs] == ["KILLED", "FINISHED"]
