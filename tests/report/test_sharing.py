"""The model's folder, the reports and the logged model hold no row and no path."""

import json
import re
import shutil

import pytest
import tiny
import tiny_tokens
import transformers
from huggingface_hub import ModelCard

from runner import evaluate
from runner.report import public

PRIVATE = "Who owes Zanzibar Qux money"
HOME = "home of ann"


def leaks(files, *secrets):
    files = [file for file in files if file.is_file() and file.suffix != ".py"]
    assert files
    return [(file, one) for file in files for one in secrets if one.encode() in file.read_bytes()]


def test_a_wrong_answer_start_shows_its_question_only_on_the_console_and_in_the_log(
    command, tmp_path
):
    home = tmp_path / HOME
    tiny_tokens.save(transformers.AutoModelForQuestionAnswering, home / "reader")
    tiny_tokens.write_squad(file := home / "data/validation.json", tiny_tokens.articles(8, 2))
    squad = json.loads(file.read_text())
    first = squad["data"][0]["paragraphs"][0]["qas"][0]
    first["question"] = PRIVATE
    first["answers"][0]["answer_start"] += 1
    file.write_text(json.dumps(squad))
    places = (
        f"model.id='{home}/reader'",
        f"data.path='{home}/data'",
        f"hydra.run.dir={tmp_path}/job",
    )
    code, printed = command(*places, "algorithm=none", "tracking.log_model=true")
    assert code == 0, printed
    job = tmp_path / "job"
    assert PRIVATE in printed and PRIVATE in (job / "job.log").read_text()

    (logged,) = (file.parent for file in tmp_path.glob("outputs/**/model/MLmodel"))
    shared = [job / "report.html", *job.glob("model/**/*"), *logged.glob("data/**/*")]
    assert leaks(shared, "Zanzibar", HOME, str(tmp_path.parent)) == []
    assert leaks(logged.rglob("*"), "Zanzibar", HOME) == []
    card = (job / "model/README.md").read_text()
    assert re.search(r"model\.id=\W*reader\W+data\.path=\W*data", card)
    assert "not at their answer_start" in card


def test_a_sweeps_and_an_evaluations_reports_hold_no_path_and_no_row(command, tmp_path):
    good = tiny.write_splits(tmp_path / HOME / "good")
    bad = tiny.write_csv(tmp_path / HOME / "bad.csv", [(f"{PRIVATE}?", "x", "y")] * 9)
    sweep = ("-m", "algorithm=none", f"data.path='{good}','{bad}'", "hydra.sweep.dir=sweep")
    assert command(*sweep)[0] == 1
    model = shutil.copytree(tmp_path / "sweep/0/model", tmp_path / HOME / "model")
    data = (f"data.path='{good}'", "benchmark.enabled=false")
    assert command(model, "sweep/0/model", *data, main=evaluate.main)[0] == 0
    reports = list(tmp_path.rglob("report.*"))
    assert len(reports) > 6
    assert leaks(reports, "Zanzibar", str(tmp_path), tmp_path.name) == []


def test_a_language_models_folder_holds_no_path(run_job, lm_job, tmp_path_factory):
    job = run_job(*lm_job("llama"), "similarity.enabled=false")
    assert leaks(job.folder.glob("model/**/*"), str(tmp_path_factory.getbasetemp().parent)) == []


@pytest.mark.parametrize(
    ("override", "shown"),
    [
        ("data.path=/home/ann/reviews.csv", "data.path=reviews.csv"),
        ("model.id=~/models/bert/", "model.id=bert/"),
        ("model.id=../../ann/bert", "model.id=bert"),
        ("data.path='/home/Ann Lee/a.csv'", "data.path='a.csv'"),
        ("evaluation.tasks=[/home/ann/a.yaml,/srv/b.yaml]", "evaluation.tasks=[a.yaml,b.yaml]"),
        ("model.id=google-bert/bert-base-uncased", "model.id=google-bert/bert-base-uncased"),
        ("data.path=data/reviews.csv", "data.path=data/reviews.csv"),
    ],
)
def test_a_path_keeps_its_last_name(override, shown):
    assert public.setting(override) == shown


def test_a_sentence_loses_its_paths_and_keeps_its_fractions_and_addresses():
    sentence = "1/2 of /home/Ann Lee/data/a.csv is as at https://example.org/a/b, in rows/s."
    assert public.text(sentence) == "1/2 of a.csv is as at https://example.org/a/b, in rows/s."


def test_the_card_has_the_hubs_header(run_job, classifier_folder, tmp_path):
    snapshot = tmp_path / f"models--ann--sentiment/snapshots/{'a' * 40}"
    shutil.copytree(classifier_folder, snapshot)
    (snapshot / "README.md").write_text("---\nlicense: apache-2.0\n---\n# Sentiment")

    def header(source):
        job = run_job(f"model.id={source}", "algorithm=none")
        return ModelCard.load(job.folder / "model/README.md").data.to_dict()

    usual = {
        "library_name": "openvino",
        "pipeline_tag": "text-classification",
        "tags": ["openvino"],
    }
    assert header(snapshot) == usual | {"base_model": "ann/sentiment", "license": "apache-2.0"}
    assert header(classifier_folder) == usual | {"license": "unknown"}
