import json
import random

import lm_eval
import pytest
import tiny_lm
import yaml
from lm_eval.tasks import TaskManager

from runner import UserError
from runner.core.errors import GateError
from runner.measure.quality import agresti_min_interval
from runner.planning.plan import make_plan
from runner.report import summary
from runner.sweep.fingerprint import fingerprint
from runner.tasks.text_generation.lm_eval.task_files import read_rows

QUICK = ("similarity.enabled=false", "benchmark.enabled=false")
NOUNS, VERBS = tiny_lm.PARTS[1:3]
ACCURACY = {"metric": "acc", "aggregation": "mean", "higher_is_better": True}
PERPLEXITY = {"metric": "perplexity", "aggregation": "perplexity", "higher_is_better": False}
TASKS = {
    "choice": {
        "output_type": "multiple_choice",
        **{"doc_to_text": "query", "doc_to_choice": "choices", "doc_to_target": "gold"},
        "metric_list": [ACCURACY],
    },
    "last_word": {
        "output_type": "loglikelihood",
        **{"doc_to_text": "query", "doc_to_target": " {{choices[gold]}}"},
        "metric_list": [PERPLEXITY, ACCURACY],
    },
    "written": {
        "output_type": "generate_until",
        **{"doc_to_text": "query", "doc_to_target": "{{choices[gold]}}"},
        "generation_kwargs": {"until": [" "], "max_gen_toks": 2},
        "metric_list": [ACCURACY | {"metric": "exact_match"}],
    },
    "whole": {
        "output_type": "loglikelihood_rolling",
        **{"doc_to_text": "", "doc_to_target": "query"},
        "metric_list": [{"metric": "word_perplexity"}],
    },
}
MAIN = {"choice": "acc", "last_word": "acc", "written": "exact_match", "whole": "word_perplexity"}


def write_tasks(folder, count=40):
    """Half of the questions ask for the first word of a sentence, which is a matter of chance."""
    generator, rows = random.Random(0), []
    for number in range(count):
        noun, start = generator.randrange(8), tiny_lm.sentences(1, generator)
        row = {"query": f"{start} the {NOUNS[noun]}", "choices": VERBS, "gold": noun}
        rows.append(row if number % 2 else {"query": f"{start} a", "choices": NOUNS, "gold": noun})
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    data = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": "rows.jsonl"}}}
    for name, task in TASKS.items():
        content = {"task": name, "test_split": "test"} | data | task
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(content))
    return folder


@pytest.fixture
def tasks(tmp_path):
    return write_tasks(tmp_path)


@pytest.fixture
def coarse(lm_job):
    rough = ("algorithm=int4_weights", "algorithm.all_layers=true", "algorithm.group_size=-1")
    return (*lm_job("llama"), *QUICK, *rough, "runtime.precision=auto")


def test_the_scores_are_lm_evals_own_on_the_saved_models(
    run_job, coarse, lm_job, tasks, monkeypatch
):
    job = run_job(*coarse, f"evaluation.tasks={tasks}", "evaluation.metric=task/choice")
    dense = run_job(*lm_job("llama"), *QUICK, "algorithm=none")
    monkeypatch.chdir(tasks)
    monkeypatch.setattr(lm_eval.evaluator, "add_env_info", lambda results: None)  # it runs pip
    right = {}
    for prefix, one in (("", job), ("baseline_", dense)):
        theirs = lm_eval.simple_evaluate(
            "openvino",
            {"pretrained": str(one.folder / "model"), "device": "cpu"},
            list(TASKS),
            task_manager=TaskManager(include_path=tasks, include_defaults=False),
            bootstrap_iters=0,
        )
        for name, metric in MAIN.items():
            assert job.metrics[f"{prefix}task/{name}"] == theirs["results"][name][f"{metric},none"]
        perplexity = theirs["results"]["last_word"]["perplexity,none"]
        assert job.metrics[f"{prefix}task/last_word/perplexity"] == perplexity
        right[prefix] = [sample["acc"] for sample in theirs["samples"]["choice"]]
    metrics = job.metrics
    assert 0.5 <= metrics["baseline_task/choice"] < 1
    assert metrics["task/whole"] != metrics["baseline_task/whole"]
    rise = metrics["task/whole"] / metrics["baseline_task/whole"] - 1
    assert metrics["task/whole_drop_low"] < metrics["task/whole_drop"] == pytest.approx(rise)
    changes = [was - now for now, was in zip(right[""], right["baseline_"], strict=True)]
    interval = agresti_min_interval(changes.count(1), changes.count(-1), 40)
    assert (metrics["quality_drop_low"], metrics["quality_drop_high"]) == interval
    assert metrics["quality"] == metrics["task/choice"]
    assert job.result.quality_metric == {"name": "task/choice", "greater_is_better": True}
    assert "task/last_word/perplexity" in [row[0] for row in summary.comparison(job.result)]


def test_the_baseline_answers_once_until_the_rows_change(run_job, coarse, configure, tasks):
    own = (*coarse, f"evaluation.tasks=[{tasks / 'choice.yaml'},{tasks / 'rows.jsonl'}]")
    own += ("evaluation.max_task_rows=9",)
    first, second = run_job(*own), run_job(*own)
    assert "baseline_tasks" in second.report.reused
    assert "baseline_tasks" not in first.report.reused
    assert first.result.environment["lm_tasks"]["task/rows"] == {"metric": "acc", "rows": 9}
    assert first.metrics["baseline_task/choice"] == second.metrics["baseline_task/rows"]
    config = configure(*coarse, f"evaluation.tasks={tasks / 'choice.yaml'}")
    before = fingerprint(config)
    (tasks / "rows.jsonl").write_text((tasks / "rows.jsonl").read_text().replace(" the ", " one "))
    assert "baseline_tasks" not in run_job(*own).report.reused
    assert fingerprint(config) != before


def test_a_group_gets_one_score(run_job, coarse, tasks):
    mean = {"metric": "acc", "aggregation": "mean", "weight_by_size": True}
    group = {"group": "both", "task": ["choice", "last_word"], "aggregate_metric_list": [mean]}
    for name in ("choice", "last_word"):
        text = (tasks / f"{name}.yaml").read_text()
        (tasks / f"{name}.yaml").write_text(text.replace("rows.jsonl", str(tasks / "rows.jsonl")))
    (tasks / "both.yaml").write_text(yaml.safe_dump(group))
    together = run_job(*coarse, f"evaluation.tasks={tasks / 'both.yaml'}").metrics
    apart = run_job(
        *coarse, f"evaluation.tasks=[{tasks}/choice.yaml,{tasks}/last_word.yaml]"
    ).metrics
    assert together["task/both"] == pytest.approx(
        (apart["task/choice"] + apart["task/last_word"]) / 2
    )
    assert together["task/both_drop_low"] < together["task/both_drop_high"]


def test_the_gate_limits_the_named_task_also_between_saved_models(run_job, coarse, lm_job, tasks):
    task = (f"evaluation.tasks={tasks / 'whole.yaml'}", "evaluation.metric=task/whole")
    dense = (*lm_job("llama"), *QUICK, "algorithm=none")
    jobs = [run_job(*coarse, *task, "runtime.precision=f32"), run_job(*dense, *task)]
    better, worse = sorted(jobs, key=lambda job: job.metrics["quality"])
    rise = worse.metrics["quality"] / better.metrics["quality"] - 1
    saved = (f"model.id={worse.folder}/model", f"evaluation.reference={better.folder}/model")
    with pytest.raises(GateError, match=f"dropped by {rise:.4f}"):
        run_job(*dense, *task, *saved, f"gate.max_quality_drop={rise / 2}")
    with pytest.raises(GateError, match="only 5 rows of task/whole"):
        run_job(*dense, *task, "gate.max_quality_drop=0.5", "evaluation.max_task_rows=5")


def test_faults_are_named_before_any_work(run_job, coarse, configure, tasks):
    dry, choice = (*coarse, "dry_run=true"), tasks / "choice.yaml"
    with pytest.raises(UserError, match="Did you mean task/choice"):
        run_job(*dry, f"evaluation.tasks={choice}", "evaluation.metric=task/choise")
    with pytest.raises(UserError, match="task/choice twice"):
        run_job(*dry, f"evaluation.tasks=[{choice},{choice}]")
    choice.write_text(choice.read_text().replace("query", "'{{nothing}}'"))
    with pytest.raises(UserError, match=r"cannot run .*choice\.yaml.*nothing"):
        run_job(*dry, f"evaluation.tasks={choice}")
    for overrides, message in (
        (["evaluation.tasks=[gone.yaml]"], "does not exist"),
        (["evaluation.metric=task/arc_easy"], "needs evaluation.tasks"),
        (["model=bert", "evaluation.tasks=arc_easy"], "is for causal language models"),
    ):
        with pytest.raises(UserError, match=message):
            make_plan(configure("model=smollm2", "algorithm=none", *overrides))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", 'Question;Options;Answer\nWhy?;"[""a"", ""b""]";b\n', None),
        ("a.jsonl", '{"query": "Why? ", "choices": ["a", "b"], "gold": 1}\n\n', None),
        ("a.jsonl", '{"query": "Why?", "choices": ["a", "b"], "gold": 2}', "from 0 to 1"),
        ("a.jsonl", '{"query": "Why?", "choices": "a", "gold": 0}', "list of texts"),
        ("a.jsonl", '{"context": "a", "continuation": " "}', "line 1 has no continuation"),
        ("a.jsonl", '{"text": "a"}', "need query, choices and gold"),
    ],
)
def test_rows_are_read_as_saved_or_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    if message:
        with pytest.raises(UserError, match=message):
            read_rows(tmp_path / name)
    else:
        assert read_rows(tmp_path / name)[1] == [
            {"query": "Why?", "choices": ["a", "b"], "gold": 1}
        ]
