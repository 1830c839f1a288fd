"""The look-up student and the cascade, as whole jobs on tiny models."""

import copy
import shutil
from types import SimpleNamespace

import numpy as np
import openvino as ov
import pytest
import tiny
import transformers
from hard_reviews import KNOWN, TEXTS, UNSEEN, VALIDATION, reviews, run
from optimum.intel import OVModelForSequenceClassification

from runner import Predictor, Result, UserError
from runner.algorithms.cascade import Cascade, building
from runner.algorithms.distillation.distiller import Distiller
from runner.core.errors import GateError
from runner.data.batching import Batches
from runner.planning.plan import make_plan, substitute
from runner.records.sweep import Sweep
from runner.report import pages, summary
from runner.stages import benchmark
from runner.sweep.search import finals
from runner.training import calibration

QUICK = ("algorithm.lookup_steps=40", "algorithm.teacher_work=0.2", "runtime.precision=f32")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tiny.write_splits(tmp_path_factory.mktemp("hard"), reviews(1000, seed=1), VALIDATION)


@pytest.fixture(scope="module")
def labelled(data):
    return f"data.path={data}", "finetune.epochs=3", "finetune.holdout_fraction=0.3", *QUICK


@pytest.fixture(scope="module")
def job(run_job, labelled):
    budget = ("algorithm.max_drop=0.02", "algorithm.confidence=0.8")
    timed = ("benchmark.enabled=true", "benchmark.serving=false")
    return run_job(*labelled, "algorithm=cascade_int8", *budget, *timed)


@pytest.fixture(scope="module")
def int8(run_job, labelled, job):
    """No threshold meets this budget, so the model is the second stage of `job` alone."""
    return run_job(*labelled, "algorithm=cascade_int8", "gate.max_quality_drop=0", may_fail=True)


@pytest.fixture
def aside(monkeypatch):
    """Notes the rows that a job sets aside, and spares it the student."""
    seen = SimpleNamespace()

    def note(self, assembly):
        seen.are_new_to_the_baseline = assembly.set_aside.are_new_to_the_baseline
        examples = assembly.task_model.train_examples
        seen.rows = [examples[place].features for place in assembly.set_aside.rows]
        return []

    monkeypatch.setattr(Cascade, "assemble", note)
    return seen


def test_the_saved_cascade_gives_the_jobs_figures_in_optimum_intel(job):
    folder = job.folder / "model"
    model = OVModelForSequenceClassification.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    logits = model(**tokenizer(TEXTS, padding=True, return_tensors="pt")).logits
    right = [
        model.config.id2label[best] == label
        for best, (_, label) in zip(logits.argmax(1).tolist(), VALIDATION, strict=True)
    ]
    assert np.mean(right) == pytest.approx(job.metrics["accuracy"], abs=0.03)  # it may use bf16
    is_early = run(folder, [TEXTS])["answered_early"]
    assert job.metrics["early_share"] == is_early.mean()
    assert 0.4 < is_early.mean() < 1
    assert not is_early[::10].any()


def test_a_rows_answer_does_not_depend_on_its_batch_or_its_padding(job):
    folder = job.folder / "model"
    alone, together = run(folder, [[text] for text in TEXTS]), run(folder, [TEXTS])
    assert (alone["answered_early"] == together["answered_early"]).all()
    assert together["logits"] == pytest.approx(alone["logits"], abs=0.02)
    on_the_left, early = run(folder, [TEXTS], "left"), alone["answered_early"]
    assert (on_the_left["answered_early"] == early).all()
    assert on_the_left["logits"][early] == pytest.approx(alone["logits"][early], abs=1e-4)


def test_the_predictors_large_batches_give_each_rows_own_answer(job):
    predictor = Predictor.load(job.folder / "model")
    texts = TEXTS * 3
    batches = Batches(predictor, predictor.encode([(text,) for text in texts]), 16)
    assert max(len(batch["input_ids"]) for batch in batches) > 16
    alone = [predictor.predict([text])[0]["score"] for text in TEXTS] * 3
    assert [answer["score"] for answer in predictor.predict(texts)] == pytest.approx(
        alone, abs=0.01
    )


def test_unfamiliar_and_empty_rows_get_the_second_stages_answer(job, int8):
    texts = [" ".join([*UNSEEN, "good", "great", "superb"]), "été 東京 ωω good great", ""]
    found = run(job.folder / "model", [texts])
    assert not found["answered_early"].any()
    assert found["logits"] == pytest.approx(run(int8.folder / "model", [texts])["logits"], abs=0.02)
    familiar = run(job.folder / "model", [[" ".join([*KNOWN[:6], "good", "great", "superb"])]])
    assert familiar["answered_early"].all()


def test_the_operations_inside_the_branches_are_counted(job, int8):
    assert job.metrics["num_fake_quantize"] == int8.metrics["num_fake_quantize"] > 0
    assert job.metrics["num_int8_layers"] == int8.metrics["num_int8_layers"] + 2
    assert job.metrics["parameters"] > int8.metrics["parameters"] + 2_000_000


def test_the_tables_stay_int8_in_the_compiled_model(job):
    model = ov.compile_model(job.folder / "model/openvino_model.xml", "CPU").get_runtime_model()
    outputs = [port for op in model.get_ops() for port in op.outputs()]
    tables = [port for port in outputs if port.partial_shape == ov.PartialShape([65_537, 32])]
    assert {port.element_type.get_type_name() for port in tables} == {"i8"}


@pytest.mark.parametrize("branch", ["first", "second"])
def test_a_fault_in_either_branch_fails_the_export(run_job, labelled, job, monkeypatch, branch):
    def join_wrongly(first, second, *settings, join=building.join):
        if branch == "first":
            first = copy.deepcopy(first)
            first._student.network.output.weight.data *= 1.01
        else:
            port = second.get_results()[0].input(0)
            port.replace_source_output(ov.opset13.negative(port.get_source_output()).output(0))
        return join(first, second, *settings)

    monkeypatch.setattr(building, "join", join_wrongly)
    with pytest.raises(GateError, match="The export is wrong"):
        run_job(*labelled, "algorithm=cascade_int8", "algorithm.max_drop=0.05")


def test_the_mean_time_is_taken_over_both_branches(job):
    metrics, share = job.metrics, job.metrics["early_share"]
    mixed = share * metrics["early_latency_ms"] + (1 - share) * metrics["late_latency_ms"]
    assert metrics["latency_mean_ms"] == pytest.approx(mixed, rel=0.03)
    assert metrics["speedup"] == metrics["baseline_latency_mean_ms"] / metrics["latency_mean_ms"]


def test_the_job_states_its_promise_and_plots_the_thresholds(job, configure):
    facts, config = job.result.facts.cascade, configure("algorithm=cascade_int8")
    assert (facts.rows, facts.are_new_to_the_baseline, facts.budget) == (300, True, 0.02)
    assert facts.chosen.bound <= 0.02
    notes = " ".join(summary.notes(job.result, config))
    assert "With 80% confidence, the cascade's accuracy is at most" in notes
    assert "300 training rows that trained neither stage." in notes
    assert "The other rows are no faster" in notes
    pages.write_job_page(job.result, config)
    assert "speed-up over the second stage" in (job.folder / "report.html").read_text()


def test_scoring_other_text_shows_the_early_share_fall(job, run_job, tmp_path):
    model = shutil.copytree(job.folder / "model", tmp_path / "model")
    rows = [
        (" ".join([*UNSEEN * 2 * (n % 2), text]), label)
        for n, (text, label) in enumerate(VALIDATION)
    ]
    table = tiny.write_csv(tmp_path / "new.csv", rows)
    models = (f"model.id={model}", f"evaluation.reference={model}", "algorithm=none")
    found = run_job(*models, f"data.path={table}", "data.eval_fraction=1", QUICK[-1])
    expected = run(model, [[text for text, _ in rows]])["answered_early"].mean()
    assert found.metrics["early_share"] == expected < 0.7 * job.metrics["early_share"]
    made_with = job.result.facts.cascade.chosen.early_share
    assert found.result.facts.expected_early_share == pytest.approx(made_with, abs=1e-4)


def test_a_budget_that_nothing_meets_leaves_the_first_stage_out(int8):
    assert "lookup_student" in int8.report.reused
    assert "first_stage_left_out" in int8.result.warning_codes
    assert int8.metrics["early_share"] == 0
    assert list(run(int8.folder / "model", [TEXTS[:2]])) == ["logits"]


def test_without_labels_the_budget_limits_the_changed_answers(run_job, job, tmp_path):
    train, validation = ([row[:1] for row in rows] for rows in (reviews(1000, 1), VALIDATION))
    data = tiny.write_splits(tmp_path, train, validation, ["text"])
    source = (f"model.id={job.folder / 'baseline'}", f"data.path={data}")
    budget = ("algorithm.max_drop=0.02", "algorithm.confidence=0.8")
    found = run_job(*source, *QUICK, "algorithm=cascade_int8", *budget)
    facts = found.result.facts.cascade
    # The baseline's folder says which rows it held out, though the labels are gone.
    assert (facts.metric, facts.rows, facts.are_new_to_the_baseline) == ("agreement", 300, True)
    assert not facts.points[-1].passes
    assert found.metrics["agreement"] >= 0.96
    is_early = run(found.folder / "model", [TEXTS])["answered_early"]
    assert is_early[np.arange(len(TEXTS)) % 3 > 0].mean() > max(is_early[::3].mean(), 0.7)
    assert found.metrics["num_fake_quantize"] == 0 < found.metrics["num_int8_layers"] - 2
    assert list(found.result.facts.asked_algorithms) == ["cascade", "quantization"]


@pytest.mark.parametrize(
    "override",
    [
        "algorithm.max_drop=0.05",
        "algorithm.float_activations=false",
        "algorithm.smooth_quant=false",
    ],
)
def test_full_int8_stays_with_a_loose_budget_or_a_users_own_setting(configure, override):
    plan = make_plan(configure("algorithm=cascade_int8", override))
    assert not substitute(plan, SimpleNamespace(is_labelled=False, target_source=None))
    assert list(plan.algorithms) == ["quantization", "cascade"]


def test_other_rows_than_the_baselines_own_are_not_called_new_to_it(run_job, job, tmp_path, aside):
    data = tiny.write_splits(tmp_path, reviews(1000, 1)[1:], VALIDATION)
    source = (f"model.id={job.folder / 'baseline'}", f"data.path={data}")
    run_job(*source, "algorithm=cascade", last_stage="export")
    assert not aside.are_new_to_the_baseline
    assert len(aside.rows) == 300


def test_a_second_stage_that_trains_never_sees_the_rows_that_choose(
    run_job, labelled, job, monkeypatch, aside
):
    seen, prepare, choose = [], Distiller.prepare, calibration._examples

    def prepare_and_tell(self, training):
        prepare(self, training)
        seen.extend(training.examples)

    def choose_and_tell(*arguments):
        seen.extend((chosen := choose(*arguments))[0])
        return chosen

    monkeypatch.setattr(Distiller, "prepare", prepare_and_tell)
    monkeypatch.setattr(calibration, "_examples", choose_and_tell)
    # The job's own baseline says which rows it held out.
    baseline = (f"model.id={job.folder / 'baseline'}", "train.epochs=1", "algorithm.max_drop=0.1")
    recipe = ("algorithm=[distillation,quantization,cascade]", "algorithm.spans_per_row=1")
    run_job(*labelled, *baseline, *recipe, "train.batch_size=256", last_stage="export")
    assert aside.are_new_to_the_baseline
    assert len(aside.rows) == 300 < 1000 < len(seen)
    assert not [row for row in seen if row.features in aside.rows]


def test_the_student_alone_learns_and_keeps_the_baselines_scores(run_job, labelled):
    found = run_job(*labelled, "algorithm=lookup_student")
    assert found.metrics["accuracy"] > 0.75
    assert found.metrics["export_max_rel_diff"] < 1e-4
    ops = ov.Core().read_model(found.folder / "model/openvino_model.xml").get_ops()
    assert not {"Softmax", "ScaledDotProductAttention"} & {op.get_type_name() for op in ops}
    baseline = transformers.pipeline("text-classification", str(found.folder / "baseline"))
    scores = [
        np.mean([answer["score"] for answer in answers])
        for answers in (Predictor.load(found.folder / "model").predict(TEXTS), baseline(TEXTS))
    ]
    assert scores[0] == pytest.approx(scores[1], abs=0.03)


def test_a_student_tells_a_pairs_two_texts_apart(run_job, tmp_path):
    def pairs(count, seed):
        rows = tiny.reviews(count, seed)
        return [(rows[n][0], rows[n - 1][0], rows[n][1]) for n in range(count)]

    # One text is good and one bad, so a single bag of words could not tell the label.
    data = tiny.write_splits(tmp_path, pairs(300, 1), pairs(60, 2), ("text", "text_pair", "label"))
    student = ("algorithm=lookup_student", "algorithm.lookup_steps=150", *QUICK[1:])
    found = run_job(f"data.path={data}", "finetune.epochs=2", *student, may_fail=True)
    assert found.metrics["accuracy"] > 0.95
    assert found.metrics["export_max_rel_diff"] < 1e-4


def test_a_multi_label_cascade_answers_early_where_every_label_is_sure(run_job, tmp_path):
    tiny.write_topics(tmp_path)
    found = run_job(f"data.path={tmp_path}", "algorithm=cascade", "algorithm.max_drop=0.1", *QUICK)
    assert found.result.facts.cascade.metric == "micro_f1"
    assert found.metrics["early_share"] > 0.5
    assert found.metrics["quality_drop"] <= 0.1


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["algorithm=[quantization,lookup_student]"], "list cascade in its place"),
        (["algorithm=cascade", "benchmark.sequence_length=16"], "timed on real ones"),
        (["algorithm=cascade", "data.max_train=5"], "has only 5"),
    ],
)
def test_a_job_that_cannot_work_is_refused(run_job, overrides, message):
    with pytest.raises(UserError, match=message):
        run_job(*overrides)


def test_the_short_key_for_the_budget_is_the_cascades(configure):
    chosen = configure("algorithm=cascade_int8", "algorithm.max_drop=0.02").algorithm
    assert (chosen["cascade"]["max_drop"], chosen["quantization"]["max_drop"]) == (0.02, None)


def test_a_searchs_finals_time_a_cascade_on_its_true_share_of_early_rows(
    job, int8, configure, tiny_overrides, labelled, monkeypatch, tmp_path
):
    config = configure(*tiny_overrides, "algorithm=cascade_int8", *labelled)
    for name, own, recipe in (("0", int8, "none"), ("1", job, "cascade_int8")):
        folder = shutil.copytree(own.folder, tmp_path / name)
        (folder / "config.yaml").write_text(config.model_dump_json())
        overrides = [f"algorithm={recipe}"]
        Result(
            status="finished", overrides=overrides, metrics=job.metrics | own.metrics, folder=folder
        ).save()
    shares = []

    def timings_ms(runtimes, batches, *_):
        shares.append(
            np.mean([runtimes["1"].outputs(one)["answered_early"] for one in batches["1"]])
        )
        return {name: [[1.0 if name == "1" else 3.0]] for name in runtimes}

    monkeypatch.setattr(benchmark, "timings_ms", timings_ms)
    finals.choose_winner(sweep := Sweep(jobs=["0", "1"], folder=tmp_path))
    assert shares == [pytest.approx(job.metrics["early_share"], abs=1 / 256)]
    assert sweep.winner == "1"
    assert "the others are no faster" in " ".join(sweep.verdict)
