"""Each setting reruns the cached stages that it shapes, and no others."""

from dataclasses import replace
from functools import cache

import pytest
import tiny

from runner.cache import Cache
from runner.config import Config, Settings
from runner.core import digests
from runner.core.events import Reporter
from runner.job import Job
from runner.networks import families
from runner.planning.plan import make_plan
from runner.plugins import registry
from runner.sweep.search.jobs import OF_A_POINT

JOB = (
    "algorithm=[movement_sparsity,distillation,quantization]",
    "algorithm.target_speedup=1.2",
    "finetune.epochs=auto",
    "train.epochs=auto",
)
ALL = {"baseline", "baseline_export", "profile", "train", "convert", "compress"}
FROM_PROFILE, FROM_TRAIN = ALL - {"baseline", "baseline_export"}, {"train", "convert", "compress"}
NONE = set()
REPORTED = ("benchmark.serving=true", "tracking.log_model=true")
TRAINING = {
    "epochs": 4,
    "auto_steps": 30,
    "batch_size": 7,
    "gradient_accumulation_steps": 2,
    "learning_rate": 0.123,
    "rate_for_width": 16,
    "warmup_fraction": 0.4,
    "weight_decay": 0.2,
    "max_grad_norm": 3,
    "dropout": 0.3,
    "precision": "bf16",
}
CHANGES = {
    **{f"finetune.{key}={value}": ALL for key, value in TRAINING.items()},
    **{f"train.{key}={value}": FROM_TRAIN for key, value in TRAINING.items()},
    **dict.fromkeys(
        [
            *("model.id={encoder}", "model.allow_unused_weights=true", "seed=1"),
            *("data.path={flipped}", "data.label_map={{negative:b,positive:a}}"),
            *("data.text_column=note", "data.text_pair_column=note", "data.label_column=topic"),
            *("data.max_train=100", "data.max_length=8", "finetune.freeze_embeddings=true"),
            *("finetune.linear_probe=false", "finetune.holdout_fraction=0.2"),
            "finetune.single_logit=true",
        ],
        ALL,
    ),
    **dict.fromkeys(
        [
            *(
                "runtime.precision=f32",
                "runtime.threads=1",
                "runtime.device=AUTO",
                "benchmark.batch_size=2",
            ),
            *("benchmark.sequence_length=64", "benchmark.seconds=3"),
            "data.eval_split=test",  # the table is timed on a typical evaluation row
        ],
        FROM_PROFILE,
    ),
    **dict.fromkeys(
        [
            *("train.freeze_embeddings=false", "algorithm.temperature=3", "train.max_steps=3"),
            "data.unlabelled={unlabelled}",
            *("algorithm.scoring=signed", "+model.sparsity=0.3"),
        ],
        FROM_TRAIN,
    ),
    "export.cpu=this": FROM_PROFILE,
    "export.min_length=auto": FROM_PROFILE,
    "backend=torch": {"convert", "compress"},
    **dict.fromkeys(
        ["calibration.samples=11", "calibration.batch_size=2", "algorithm.preset=performance"],
        frozenset({"compress"}),
    ),
    **dict.fromkeys(
        [
            *("model.name=other", "model.task=text_classification", "model.stateful=false"),
            *("model.source=transformers", "model.revision=v1", "model.trust_remote_code=true"),
            *("data.encoding=utf-8", "data.delimiter=','"),
            *("data.quoting=true", "data.header_line=1", "data.eval_fraction=0.4"),
            *("data.max_eval=99", "data.window=8", "data.eval_batch_size=3"),
            *("finetune.enabled=true", "finetune.eval_rows=5", "finetune.checkpoint_seconds=1"),
            *("train.eval_rows=5", "train.checkpoint_seconds=1", "calibration.max_tokens=9"),
            *("calibration.min_tokens=2", "benchmark.enabled=false", "benchmark.new_tokens=3"),
            *("gate.max_accuracy_drop=0.1", "gate.export_tolerance=0.1", "objective=accuracy"),
            *("data.max_corpus=9", "data.candidates=9", "model.query_prompt=a"),
            "model.document_prompt=a",
            *("gate.max_quality_drop=0.1", "evaluation.metric=macro_f1", "evaluation.threshold=1"),
            *("tracking.experiment=a", "tracking.uri=sqlite:///a.db", "tracking.log_model=true"),
            *(
                "search.objective=size",
                "benchmark.serving=true",
                "search.minutes=1",
                "search.student=false",
                "search.finalists=1",
                "output_dir={data}",
                "dry_run=true",
            ),
        ],
        NONE,
    ),
}
# These need another kind of model, data or machine, or say where things go.
NOT_FOR_THIS_JOB = {
    *("model.weights", "data.id", "data.subset", "data.revision", "runtime.engine", "device"),
    *("gate.min_similarity", "gate.reference", "gate.write_reference", "search.enabled", "stages"),
    *("cache.enabled", "cache.dir", "algorithm", "backend.name", "gate.min_top10_overlap"),
    *("evaluation.reference", "evaluation.tasks", "evaluation.max_task_rows"),
    *("evaluation.num_fewshot", "limits.memory_gb", "limits.disk_gb", "evaluation.compared"),
    *("train.start_from", "tuning.enabled", "tuning.only", "tuning.rows", "tuning.confidence"),
    *("data.sheet", "data.corpus", "data.queries", "data.qrels", "data.classes", "data.hypothesis"),
    *("zero_shot.teacher_minutes", "zero_shot.baseline_minutes", "zero_shot.use_labels"),
    "data.language",
}


@pytest.fixture(scope="module")
def keys(configure, tiny_overrides, tmp_path_factory):
    root = tmp_path_factory.mktemp("keys")
    for name, flip in (("data", False), ("flipped", True)):
        for seed, split in enumerate(("train", "validation", "test")):
            rows = [
                (text, tiny.CLASSES[(n + flip) % 2], f"{text} a a", "xy"[n // 2 % 2])
                for n, (text, _) in enumerate(tiny.reviews(200, seed))
            ]
            tiny.write_csv(root / name / f"{split}.csv", rows, ("text", "label", "note", "topic"))
    (network := tiny.encoder()).bert.encoder.layer[0].output.dense.bias.data += 1
    places = {"encoder": tiny.save(network, root / "encoder")}
    places |= {name: root / name for name in ("data", "flipped")}
    places["unlabelled"] = root / "unlabelled.txt"
    places["unlabelled"].write_text("a a a film\na a a plot\n")

    @cache
    def keys_with(*changes):
        own = [change.format(**places) for change in changes]
        config = configure(*tiny_overrides, f"data.path={root / 'data'}", *JOB, *own)
        job = Job(make_plan(config), root, Cache(root / "cache"), Reporter(lambda event: None))
        for name in job.plan.stages:
            stage = registry.load("stage", name)()
            if name == "data":
                stage.run(job, root)
            elif (settings := stage.settings(job)) is not None:
                job.keys[name] = job.key_for(name, stage, settings)
        return job.keys

    return keys_with


@pytest.mark.parametrize("change", CHANGES)
def test_a_setting_reruns_the_stages_that_it_shapes(keys, change):
    before, after = keys(), keys(change)
    assert set(before) == set(after) == ALL
    assert {stage for stage in ALL if before[stage] != after[stage]} == CHANGES[change]


def test_the_job_that_delivers_a_point_reuses_all_of_its_stages(keys):
    assert keys("tuning.enabled=true", *OF_A_POINT) == keys("tuning.enabled=true", *REPORTED)


def test_every_setting_is_in_that_table():
    known = set()
    for name, field in Config.model_fields.items():
        is_section = isinstance(field.annotation, type) and issubclass(field.annotation, Settings)
        known |= (
            {f"{name}.{key}" for key in field.annotation.model_fields} if is_section else {name}
        )
    tried = {change.partition("=")[0].lstrip("+") for change in CHANGES}
    assert {key for key in known - tried if not key.startswith("similarity.")} == NOT_FOR_THIS_JOB


@pytest.mark.parametrize(
    ("file", "stages"),
    [
        ("data/sampling.py", ALL),
        ("training/linear_probe.py", ALL),
        ("pruning/sublayer_ir.py", FROM_PROFILE),
        ("algorithms/movement_sparsity/tiles.py", FROM_TRAIN),
        ("algorithms/quantization/overflow.py", {"compress"}),
        ("checkpoints/vision/timm_source.py", ALL),
        ("backends/tracing.py", ALL - {"baseline"}),
        ("report/plots.py", NONE),
    ],
)
def test_a_change_of_code_reruns_the_stages_that_import_it(keys, monkeypatch, file, stages):
    assert (digests.PACKAGE / file).exists()
    before, parse = keys(), digests._parse

    def parse_changed(path):
        digest, imported = parse(path)
        return digest + "changed" * (path == digests.PACKAGE / file), imported

    monkeypatch.setattr(digests, "_parse", parse_changed)
    after = keys.__wrapped__()
    assert {stage for stage in ALL if before[stage] != after[stage]} == stages


def test_the_tuning_rows_metric_shapes_the_compressed_model(keys):
    by_accuracy = keys("algorithm.max_drop=0.01")
    by_f1 = keys("algorithm.max_drop=0.01", "evaluation.metric=macro_f1")
    assert {stage for stage in ALL if by_accuracy[stage] != by_f1[stage]} == {"compress"}


def test_a_familys_description_shapes_what_is_pruned(keys, monkeypatch):
    before = keys()
    monkeypatch.setattr(families, "BERT", replace(families.BERT, stays_float=("pooler",)))
    after = keys.__wrapped__()
    assert {stage for stage in ALL if before[stage] != after[stage]} == FROM_PROFILE
