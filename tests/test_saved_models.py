"""A delivered model of each task is moved away from its job, and then scored and asked again."""

import ast
import csv
import functools
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import mlflow
import numpy as np
import pytest
import scipy
import tiny
import tiny_search
from kinds import KINDS, VALIDATION
from processes import store
from sentence_transformers import CrossEncoder, SentenceTransformer
from seqeval.metrics import f1_score as entity_f1
from sklearn.metrics import accuracy_score, f1_score
from transformers.data.metrics.squad_metrics import compute_f1

from runner import Result, UserError, evaluate, predict
from runner.data.media import file_item
from runner.records.origin import Origin
from runner.report import summary
from runner.runtime.openvino import Runtime
from runner.runtime.text_predictor import TextPredictor
from runner.tasks.audio_classification.reader import decode_clip
from runner.tracking.served_model import save_served_model


@pytest.fixture
def measure(run_job):
    def run(reference, model, *overrides, **options):
        models = (f"evaluation.reference={reference}", f"model.id={model}")
        return run_job(*models, "algorithm=none", *overrides, **options)

    return run


@pytest.fixture
def ask(tmp_path):
    def run(model, source, *arguments, suffix="jsonl"):
        output = tmp_path / f"predictions.{suffix}"
        predict.main([str(model), str(source), "--output", str(output), *arguments])
        with output.open(newline="", encoding="utf-8") as file:
            return list(map(json.loads, file) if suffix == "jsonl" else csv.DictReader(file))

    return run


def column(rows, name):
    return [row[name] for row in rows]


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_model_gets_its_jobs_scores(delivered, measure, tmp_path, kind):
    model, job, data = delivered(kind)
    found = measure(model, shutil.copytree(model, tmp_path / "copy"), *data).metrics
    for name in ("quality", "eval_samples", "size_mb", *job.result.environment["task_metrics"]):
        assert found.get(name) == job.metrics.get(name), name
    assert found["quality_drop"] == 0


def run_snippet(folder, monkeypatch, capsys, *replacements):
    """Runs the card's first code on other input. Returns its variables and what it printed."""
    code = re.search(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.S)[1]
    for old, new in replacements:
        code, count = re.subn(old, lambda _, new=new: new, code, count=1)
        assert count
    monkeypatch.chdir(folder)
    capsys.readouterr()
    exec(code, variables := {})
    return variables, capsys.readouterr().out.strip()


@pytest.mark.parametrize("kind", KINDS)
def test_predict_the_logged_model_and_the_card_give_one_answer(
    delivered, ask, configure, tmp_path, monkeypatch, capsys, kind
):
    model, job, data = delivered(kind)
    save_served_model(job.result, configure(*data).model_dump(mode="json"), tmp_path / "logged")
    logged = mlflow.pyfunc.load_model(str(tmp_path / "logged"))
    text = "the nouna" if kind == "llama" else "wordaa goods superb, a bads dull? wordab"
    row, example = [text], r'"(A good film\.|Ada Lovelace[^"]*|The river|Print the free label\.)"'
    if kind in ("reader", "reranker"):
        row, example = ["bad?", text], r'"(Who wrote it|How do I return a parcel)\?", "[^"]*"'
    source = tiny.write_csv(tmp_path / "a.csv", [row], ("question", "text")[-len(row) :])
    replacements = [(example, ", ".join(map(repr, row)))]
    if kind in ("vit", "resnet", "wav2vec2"):
        source = min(Path(data[0].partition("=")[2]).glob("validation/positive/*"))
        row = [source.read_bytes()]
        replacements = [(r"Image\.new\(.*?\)\)", f"Image.open({str(source)!r})")]
    if kind == "wav2vec2":
        clip = decode_clip(file_item(source), tiny.RATE).tolist()
        replacements = [(r"np\.sin\(.*?\)\)", f"np.float32({clip})")]
    (predicted,), (served,) = ask(model, source), logged.predict([row] if row[1:] else row)
    variables, printed = run_snippet(model, monkeypatch, capsys, *replacements)

    # The classifier alone is int8 and may run in bf16, where padding moves a score a little.
    approx = functools.partial(pytest.approx, abs=2e-2 if kind == "classifier" else 1e-3)
    answer = predicted["prediction"]
    assert next(iter(served.values())) == (answer if kind == "tagger" else approx(answer))
    if kind == "embedder":
        assert variables["documents"][0] == approx(answer)
    elif kind in ("reranker", "ratings"):
        assert float(variables["logits"].sum()) == approx(answer)
    elif "label" in served:
        label, *score = printed.split()
        assert (label, *map(float, score)) == approx((answer, predicted["score"])[: 1 + len(score)])
        assert served["score"] == approx(predicted["score"])
    else:
        assert ast.literal_eval(printed) == answer


WITHOUT_THIS_PACKAGE = """
import contextlib, io, json, os, sys
sys.modules["runner"] = None
printed = {}
for folder, code in json.load(sys.stdin).items():
    os.chdir(folder)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(code, {})
    printed[folder] = output.getvalue()
print(json.dumps(printed))
"""


def test_each_cards_snippet_answers_alike_without_this_package(delivered, monkeypatch, capsys):
    cards = {str(delivered(k)[0]): (delivered(k)[0] / "README.md").read_text() for k in KINDS}
    blocks = re.compile(r"```python\n(.*?)```", re.S)
    snippets = json.dumps({at: "".join(blocks.findall(card)) for at, card in cards.items()})
    ended = subprocess.run(
        [sys.executable, "-c", WITHOUT_THIS_PACKAGE], input=snippets, capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stderr[-3000:]
    printed = json.loads(ended.stdout.splitlines()[-1])
    for folder in cards:
        _, expected = run_snippet(Path(folder), monkeypatch, capsys)
        assert expected and printed[folder].strip().startswith(expected), folder
    card = cards[str(delivered("classifier")[0])]
    for fact in ("content digest", "fine-tuned", "95% interval", "any x86 CPU", "Accuracy"):
        assert fact in card


def test_scikit_learn_gives_the_jobs_scores_from_the_predictions(delivered, ask):
    model, job, (data,) = delivered("classifier")
    rows = ask(model, f"{data.partition('=')[2]}/validation.csv", suffix="csv")
    assert list(rows[0]) == ["text", "label", "prediction", "score"]
    assert [(row["text"], row["label"]) for row in rows] == VALIDATION
    true, found = column(rows, "label"), column(rows, "prediction")
    assert accuracy_score(true, found) == job.metrics["accuracy"] > 0.9
    assert f1_score(true, found, average="macro") == job.metrics["macro_f1"]
    with (job.folder / "classes.csv").open(encoding="utf-8-sig") as file:
        classes = {row["class"]: float(row["f1"]) for row in csv.DictReader(file)}
    assert list(classes.values()) == pytest.approx(
        f1_score(true, found, labels=list(classes), average=None)
    )


def test_the_other_tasks_predictions_give_their_jobs_scores(delivered, ask):
    def answers(kind, name):
        model, job, own = delivered(kind)
        data = next(one for one in own if one.startswith("data.path")).partition("=")[2]
        return ask(model, f"{data}/{name}"), job.metrics

    rows, metrics = answers("tagger", "validation.conll")
    assert entity_f1(column(rows, "tags"), column(rows, "prediction")) == pytest.approx(
        metrics["f1"]
    )
    rows, metrics = answers("reader", "validation.json")
    scores = [compute_f1(row["answers"][0]["text"], row["prediction"]) for row in rows]
    assert np.mean(scores) == pytest.approx(metrics["f1"])
    assert all(0 < row["score"] <= 1 for row in rows)
    rows, metrics = answers("ratings", "validation.csv")
    errors = [float(row["score"]) - row["prediction"] for row in rows]
    assert np.mean(np.square(errors)) ** 0.5 == pytest.approx(metrics["rmse"], rel=1e-5)
    rows, metrics = answers("topics", "validation.csv")
    flags = [
        [[n in row[key] for n in tiny.TOPICS] for row in rows] for key in ("labels", "prediction")
    ]
    assert f1_score(*flags, average="micro") == pytest.approx(metrics["micro_f1"])
    for kind in ("vit", "resnet", "wav2vec2"):
        rows, metrics = answers(kind, "validation")
        right = [row["path"].startswith(row["prediction"].lower()) for row in rows]
        assert np.mean(right) == metrics["accuracy"], kind


def test_search_models_predict_what_their_own_library_does(delivered, ask, tmp_path):
    corpus, asked, _ = tiny_search.collection(50, 20)
    options = {"backend": "openvino", "model_kwargs": dict(tiny_search.EXACT)}
    texts, model = tiny_search.texts_of(corpus), delivered("embedder")[0]
    rows = ask(model, model.with_name("data") / "corpus.jsonl")
    expected = SentenceTransformer(str(model), **options).encode_document(texts)
    np.testing.assert_allclose(column(rows, "prediction"), expected, atol=1e-5)

    pairs, model = list(zip(asked.values(), texts, strict=False)), delivered("reranker")[0]
    file = tiny.write_csv(
        tmp_path / "pairs.csv", [one[::-1] for one in pairs], ("Passage", "Query")
    )
    expected = CrossEncoder(str(model), **options).predict(pairs)
    np.testing.assert_allclose(column(ask(model, file), "prediction"), expected, atol=1e-4)


def test_a_language_model_answers_each_prompt(delivered, ask, tmp_path):
    file = tiny.write_csv(tmp_path / "prompts.csv", [(1, "the river"), (2, "a")], ("n", "prompt"))
    rows = ask(delivered("llama")[0], file, "similarity.new_tokens=3")
    assert [(row["n"], type(row["prediction"])) for row in rows] == [("1", str), ("2", str)]


def test_predict_keeps_every_row_and_column_across_chunks(delivered, ask, tmp_path, monkeypatch):
    monkeypatch.setattr(TextPredictor, "rows_at_once", 7)
    given = [(n, "-1.5", text) for n, (text, _) in enumerate(VALIDATION)]
    given[3:5] = [(3, "=1+1", ""), (4, "é", "good, great\nsuperb")]
    file = tiny.write_csv(tmp_path / "new.csv", given, ("", "score", "Review"))
    rows = ask(delivered("classifier")[0], file, suffix="csv")
    assert list(rows[0]) == ["", "score", "Review", "prediction", "model_score"]
    assert column(rows, "Review") == [text for *_, text in given]
    assert column(rows, "score")[2:5] == ["-1.5", "'=1+1", "é"]
    assert column(rows, "prediction")[3:5] == ["", "Happy"]
    assert accuracy_score([label for _, label in VALIDATION], column(rows, "prediction")) > 0.9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("{model} {rows} -o {rows}", "would replace the input"),
        ("{model} {rows} -o {tmp}/out.xlsx", "ends in .csv"),
        ("{tmp} {rows} -o {tmp}/out.csv", "has no openvino_model.xml"),
        ("{job}/baseline {rows} -o {tmp}/out.csv", "is a checkpoint.*algorithm=none"),
        ("{model} {rows} -o {tmp}/out.csv", "line 4 has 3 cells"),
        ("{model} {rows} -o {tmp}/out.csv runtime.device=npu", "NPU is not available.*CPU"),
        ("{model} {rows} -o {tmp}/out.csv train.epochs=2", "no setting train.epochs"),
    ],
)
def test_predict_refuses_bad_input_and_leaves_no_file(delivered, tmp_path, arguments, message):
    model, job, _ = delivered("classifier")
    rows = tiny.write_csv(tmp_path / "rows.csv", [("good", "a"), ("bad", "b"), ("a", "b", "c")])
    with pytest.raises(SystemExit, match=message):
        predict.main(arguments.format(model=model, rows=rows, tmp=tmp_path, job=job.folder).split())
    assert list(tmp_path.iterdir()) == [rows]


@pytest.mark.parametrize(
    ("name", "content"),
    [("reviews.csv", "text,label\ngood,a\n"), ("chats.jsonl", '{"text": "good"}\n')],
)
def test_predict_replaces_only_predictions(delivered, tmp_path, name, content):
    model, rows = delivered("classifier")[0], tiny.write_csv(tmp_path / "new.csv", VALIDATION)
    (output := tmp_path / name).write_text(content)
    with pytest.raises(SystemExit, match="does not hold predictions"):
        predict.main([str(model), str(rows), "-o", str(output)])
    assert output.read_text() == content
    with pytest.raises(SystemExit, match="in the model's folder"):
        predict.main([str(model), str(rows), "-o", str(model / name)])

    output.write_text("")
    output.chmod(0o600)
    for _ in range(2):
        predict.main([str(model), str(rows), "-o", str(output)])
    assert (output.stat().st_mode & 0o777, "prediction" in output.read_text()) == (0o600, True)


def test_two_runs_with_one_output_leave_one_whole_file(delivered, ask, tmp_path, monkeypatch):
    model, infer = delivered("classifier")[0], Runtime.infer
    long, short = (tiny.write_csv(tmp_path / f"{n}.csv", VALIDATION[:n]) for n in (100, 7))

    def run_another_meanwhile(runtime, inputs):
        if list(tmp_path.glob(".*partial*")):
            monkeypatch.setattr(Runtime, "infer", infer)
            assert len(ask(model, short)) == 7
        return infer(runtime, inputs)

    monkeypatch.setattr(Runtime, "infer", run_another_meanwhile)
    assert column(ask(model, long), "text") == [text for text, _ in VALIDATION]
    assert Runtime.infer is infer


@pytest.mark.parametrize("other", [{}, {"words": "2"}, {"tags": "billing, urgent"}])
def test_other_columns_change_nothing_for_a_tagger(delivered, ask, tmp_path, other):
    texts, model = [text for text, _ in VALIDATION[:50]], delivered("tagger")[0]
    plain = ask(model, tiny.write_csv(tmp_path / "plain.csv", zip(texts), ["text"]))
    rows = [(f"S-{1000 + n}", text, f"B-{n % 3}", *other.values()) for n, text in enumerate(texts)]
    file = tiny.write_csv(tmp_path / "a.csv", rows, ("ticket", "text", "customer", *other))
    assert column(ask(model, file), "prediction") == column(plain, "prediction")
    assert len(plain) == 50


@pytest.mark.parametrize("kind", ["classifier", "tagger"])
def test_predict_keeps_blank_rows_and_nameless_columns(delivered, tmp_path, kind):
    def output_for(content):
        (source := tmp_path / "a.csv").write_text(content)
        predict.main([str(delivered(kind)[0]), str(source), "-o", str(tmp_path / "out.csv")])
        return list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))

    rows = output_for('text\n\ngood\n\n\nbad\n""\n\n')
    assert [row[0] for row in rows] == ["text", "", "good", "", "", "bad", ""]
    rows = output_for(",,text,\n1,x,good,p\n2,y,bad,q\n")
    expected = [["", "", "text", ""], ["1", "x", "good", "p"], ["2", "y", "bad", "q"]]
    assert [row[:4] for row in rows] == expected


def test_a_long_document_is_embedded_in_passages_and_truncation_is_counted(
    delivered, ask, tmp_path, capsys
):
    model, text = delivered("embedder")[0], " ".join(text for text, _ in VALIDATION)
    (tmp_path / "documents").mkdir()
    for name in ("documents/long.md", "long.txt"):
        (tmp_path / name).write_text(text)
    for name in ("documents", "long.txt"):
        rows = ask(model, tmp_path / name)
        assert " ".join(column(rows, "text")) == text
        assert column(rows, "passage_number") == list(range(1, len(rows) + 1))
        assert "truncated" not in capsys.readouterr().out
    ask(model, tiny.write_csv(tmp_path / "rows.csv", [[text], ["good"], [text]], ["text"]))
    assert "2 row(s) are longer than the model takes" in capsys.readouterr().out


def test_evaluate_leaves_out_the_rows_that_a_model_was_fitted_to(
    run_job, measure, configure, tmp_path
):
    rows = tiny.reviews(200, seed=4)
    job = run_job(f"data.path={tiny.write_csv(tmp_path / 'all.csv', rows)}")
    more = tiny.write_csv(tmp_path / "more.csv", [*rows, ("good a great", "positive")])
    model, data = job.folder / "model", (f"data.path={more}", "data.eval_fraction=1")
    found = measure(model, model, *data)
    assert found.metrics["eval_samples"] == job.metrics["eval_samples"] + 1
    assert "160 of these 201 rows are training rows" in found.report.warnings

    moved = shutil.copytree(model, tmp_path / "moved")
    result = measure(moved, moved, *data).result
    assert "the scores are too high" in " ".join(summary.notes(result, configure()))


def test_the_kept_baseline_is_a_checkpoint_that_needs_no_training(delivered, run_job):
    _, job, data = delivered("classifier")
    again = run_job(f"model.id={job.folder / 'baseline'}", *data, "algorithm=none")
    assert "finetune/steps" in job.metrics
    assert "finetune/steps" not in again.metrics
    assert again.metrics["accuracy"] == job.metrics["baseline_accuracy"]
    assert not (again.folder / "baseline").exists()


def test_a_model_with_its_classes_in_another_order_is_scored_by_name(delivered, measure, tmp_path):
    model, job, data = delivered("classifier")
    swapped = shutil.copytree(model, tmp_path / "swapped")
    config = json.loads((swapped / "config.json").read_text())
    config["id2label"] = dict(zip("10", config["id2label"].values(), strict=True))
    (swapped / "config.json").write_text(json.dumps(config))
    found = measure(model, swapped, *data, may_fail=True)
    assert found.metrics["accuracy"] == pytest.approx(1 - job.metrics["accuracy"])
    assert "class_lost" in found.result.warning_codes
    with (found.folder / "changed_rows.csv").open(encoding="utf-8-sig") as file:
        changed = list(csv.DictReader(file))
    assert [(row["text"], row["label"].lower()) for row in changed] == [
        (text, label.lower()) for text, label in VALIDATION
    ]
    assert all(row["prediction"] != row["baseline_prediction"] for row in changed)


def test_a_class_that_is_never_predicted_is_named(run_job, tmp_path):
    network = tiny.classifier(labels=("negative", "positive", "rare"))
    network.classifier.bias.data[2] = -100
    rows = tiny.reviews(30, seed=2) + [(text, "rare") for text, _ in tiny.reviews(3, seed=3)]
    data = tiny.write_csv(tmp_path / "data/validation.csv", rows).parent
    model = tiny.save(network, tmp_path / "model")
    job = run_job(f"model.id={model}", f"data.path={data}", "algorithm=none")
    assert re.search("never predicts . of its 3 classes.*rare", job.report.warnings)


def test_data_that_does_not_fit_a_saved_model_is_refused(delivered, measure, tmp_path):
    model, other = delivered("classifier")[0], delivered("ratings")[0]
    file = tiny.write_csv(tmp_path / "new.csv", [*VALIDATION, ("good", "so-so")])
    with pytest.raises(UserError, match=r"line 102 has the label 'so-so'.*does not predict"):
        measure(model, model, f"data.path={file}", "data.eval_fraction=1")
    with pytest.raises(UserError, match="do not compare"):
        measure(model, other, f"data.path={file}")
    with pytest.raises(SystemExit, match="no second one"):
        evaluate.main([str(model), f"data.path={file}", "gate.max_quality_drop=0.01"])


def test_only_a_jobs_own_data_is_split_as_that_job_split_it(configure, tmp_path):
    own, new = (tiny.write_csv(tmp_path / f"{n}.csv", tiny.reviews(40, n)) for n in range(2))
    config = configure(
        f"data.path={own}", "seed=3", "data.label_map={negative:a,positive:b}", "data.max_eval=5"
    )
    Origin.of_job(config.model_dump(mode="json"), tmp_path, task="text_classification").save()
    mapped = {"data.label_map": {"negative": "a", "positive": "b"}}

    def inherited(path, *overrides):
        data = configure(f"data.path={path}").data.model_dump(mode="json")
        return evaluate._inherited_settings([tmp_path], data, overrides)

    assert inherited(own.rename(tmp_path / "renamed.csv")) == mapped | {"seed": 3}
    assert inherited(new) == mapped | {"data.eval_fraction": 1}
    assert inherited(new, "data.label_map=null", "data.eval_fraction=0.5") == {}


def test_evaluate_does_not_compare_a_model_with_itself(delivered, command, tmp_path):
    model, job, data = delivered("classifier")
    (tmp_path / "link").symlink_to(model)
    assert "named twice" in command(model, "link", *data, main=evaluate.main)[1]

    quick = ("benchmark.seconds=0", "benchmark.serving=false")
    code, printed = command(model, *data, *quick, main=evaluate.main)
    assert code == 0, printed
    (folder,) = tmp_path.glob("outputs/evaluations/*")
    metrics = Result.load(folder / "0").metrics
    assert metrics["accuracy"] == job.metrics["accuracy"]
    rows = metrics["eval_samples"]
    right = round(metrics["accuracy"] * rows)
    assert (
        f"interval runs from {scipy.stats.beta.ppf(0.025, right, rows - right + 1):.1%}" in printed
    )
    assert not [name for name in metrics if re.search("baseline|drop|speedup|agreement", name)]
    for text in (printed, *(file.read_text() for file in folder.rglob("report.html"))):
        assert not re.search("models agree|the same|as fast|no faster|Baseline", text)


def test_evaluate_compares_our_model_with_one_that_optimum_exported(delivered, command, tmp_path):
    from optimum.exporters.openvino import main_export

    model, job, _ = delivered("classifier")
    main_export(str(job.folder / "baseline"), tmp_path / "theirs", "text-classification")
    file = tiny.write_csv(tmp_path / "next week.csv", VALIDATION)
    arguments = ["theirs", model, f"data.path='{file.name}'", "benchmark.seconds=0"]
    arguments += ["gate.max_quality_drop=0.05", "runtime.device=cpu"]
    before = sorted(model.iterdir())
    code, printed = command(*arguments, main=evaluate.main)
    assert code == 0, printed
    (folder,) = tmp_path.glob("outputs/evaluations/*")
    theirs, ours = (Result.load(folder / name) for name in "01")
    assert theirs.metrics["accuracy"] == ours.metrics["baseline_accuracy"]
    for name in ("accuracy", "macro_f1", "baseline_accuracy", "eval_samples"):
        assert ours.metrics[name] == job.metrics[name]
    for twin in ("", "baseline_"):
        assert ours.metrics[f"{twin}latency_p95_ms"] >= ours.metrics[f"{twin}latency_ms"]
        assert min(ours.metrics[twin + name] for name in ("throughput", "load_seconds")) > 0
        assert 0 < ours.metrics[f"{twin}serving_memory_mb"] < ours.metrics["peak_rss_mb/benchmark"]
    assert set(json.loads((folder / "sweep.json").read_text())["timings"]) == {"0", "1"}
    assert ours.environment["cpu"] in (folder / "report.html").read_text()
    assert (folder / "1/report.html").exists()
    assert sorted(model.iterdir()) == before
    client = store(tmp_path)
    tags = client.get_run(ours.mlflow_run_id).data.tags
    assert (tags["checkpoint"], tags["cpu"]) == (str(model), ours.environment["cpu"])
    assert client.get_run(tags["mlflow.parentRunId"]).data.params["benchmark.seconds"] == "0"


def test_a_long_input_needs_few_batch_sizes_and_gets_the_same_answers(
    delivered, ask, tmp_path, monkeypatch
):
    model = delivered("ratings")[0]
    table = tiny.write_csv(tmp_path / "texts.csv", tiny.reviews(300, seed=5))
    expected, sizes, infer = column(ask(model, table), "prediction"), set(), Runtime.infer

    def note_size(runtime, inputs):
        sizes.add(len(inputs["input_ids"]))
        return infer(runtime, inputs)

    monkeypatch.setattr(Runtime, "infer", note_size)
    monkeypatch.setattr(TextPredictor, "rows_at_once", 100)
    found = column(ask(model, table, "data.eval_batch_size=12"), "prediction")
    assert found == pytest.approx(expected, abs=1e-4)
    assert {8, 12} <= sizes <= {1, 2, 4, 8, 12}


def test_evaluate_takes_the_original_checkpoint_as_the_baseline(
    delivered, command, encoder_folder, tmp_path
):
    model, job, data = delivered("classifier")
    settings = (data[0], "benchmark.enabled=false", "evaluation.threshold=0.9")
    settings += ("gate.max_quality_drop=0.05",)
    code, printed = command(job.folder / "baseline", model, *settings, main=evaluate.main)
    assert code == 0, printed
    (folder,) = tmp_path.glob("outputs/evaluations/*")
    metrics = Result.load(folder / "1").metrics
    for name in ("accuracy", "baseline_accuracy", "baseline_size_mb", "eval_samples"):
        assert metrics[name] == pytest.approx(job.metrics[name], rel=1e-3), name
    assert metrics["baseline_coverage"] == Result.load(folder / "0").metrics["coverage"]

    _, printed = command(encoder_folder, model, *settings, main=evaluate.main)
    assert "name JOB_FOLDER/baseline" in printed
    assert "does not exist" in command("outputs/modle", model, *settings, main=evaluate.main)[1]
    assert list(tmp_path.glob("outputs/evaluations/*")) == [folder]


def test_a_notebook_shows_a_results_table_with_its_text_as_text(delivered):
    result = delivered("classifier")[1].result.model_copy(deep=True)
    result.warn("A class is named <b>.", "class_lost")
    page = result._repr_html_()
    assert f"<td>{result.metrics['accuracy']:.2%}</td>" in page
    assert "named &lt;b&gt;." in page
    assert "No disk" in Result(status="failed", error="No disk", folder=".")._repr_html_()
