"""Embedders, checked against sentence-transformers and trec_eval."""

import json
import shutil

import numpy as np
import pytest
import tiny
import tiny_search
import torch
from running import network_logits
from scipy import stats
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tiny_search import EXACT, save_embedder, texts_of, trec_mean, write_beir

import runner
from runner import UserError
from runner.checkpoints.finding import find_checkpoint
from runner.core.errors import GateError
from runner.networks.calling import forward, logits_of
from runner.sweep.search.plan import plan_search

CORPUS, ASKED, JUDGED = tiny_search.collection()
PROMPTS = {"query": "good great ", "document": "bad "}
QUICK = ("runtime.precision=f32", "benchmark.enabled=false")


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    torch.manual_seed(0)
    after = [modules.Dense(tiny.WIDTH, 20), modules.Normalize()]
    pooling = {"include_prompt": False}
    return save_embedder(tmp_path_factory.mktemp("st"), "bert", after, pooling, prompts=PROMPTS)


@pytest.fixture(scope="module")
def beir(tmp_path_factory):
    return write_beir(tmp_path_factory.mktemp("beir"), CORPUS, ASKED, JUDGED)


@pytest.fixture(scope="module")
def job(embedder, beir):
    return f"model.id={embedder}", f"data.path={beir}", *QUICK


def delivered(outcome):
    folder = str(outcome.folder / "model")
    return SentenceTransformer(folder, backend="openvino", model_kwargs=dict(EXACT))


def ranked(for_queries, for_documents):
    queries = for_queries.encode_query(list(ASKED.values()), batch_size=1)
    documents = for_documents.encode_document(texts_of(CORPUS), batch_size=1)
    scores = for_queries.similarity(queries, documents).tolist()
    return {q: dict(zip(CORPUS, row, strict=True)) for q, row in zip(ASKED, scores, strict=True)}


@pytest.mark.parametrize(
    ("pooling", "after", "settings"),
    [
        ({"pooling_mode": "cls"}, list, {}),
        ({"pooling_mode": ["max", "mean_sqrt_len_tokens"]}, list, {"truncate_dim": 40}),
        ({"pooling_mode": "weightedmean", "include_prompt": False}, list, {"prompts": PROMPTS}),
        ({"pooling_mode": "lasttoken"}, lambda: [modules.LayerNorm(32), modules.Dropout()], {}),
        ({}, lambda: [modules.Dense(32, 8, False, torch.nn.GELU(), use_residual=True)], {}),
    ],
)
def test_a_folder_gives_sentence_transformers_network_logits(
    open_model, beir, tmp_path, pooling, after, settings
):
    folder = save_embedder(tmp_path, "bert", after(), pooling, **settings)
    opened = open_model(f"model.id={folder}", f"data.path={beir}", "model.task=text_embedding")
    model, documents = SentenceTransformer(str(folder)), texts_of(dict(sorted(CORPUS.items())))
    expected = [model.encode_document(documents[::-1]), model.encode_query(list(ASKED.values()))]
    assert network_logits(opened) == pytest.approx(np.concatenate(expected), abs=1e-4)
    inputs = opened.predictor.collate(opened.eval_examples[-3:] + opened.eval_examples[:9])
    tensors = {name: torch.from_numpy(array) for name, array in inputs.items()}
    with torch.no_grad():  # as in training
        padded = logits_of(opened.predictor, forward(opened.load_network(), tensors), tensors)
    assert padded[:3].numpy() == pytest.approx(expected[1][-3:], abs=1e-4)


def test_the_earliest_layout_keeps_its_encoder_in_a_folder(open_model, embedder, beir, tmp_path):
    listed = json.loads((embedder / "modules.json").read_text())
    listed[0]["path"] = "0_Transformer"
    shutil.copytree(embedder, tmp_path / "0_Transformer", ignore=shutil.ignore_patterns("modules*"))
    for name in ("1_Pooling", "2_Dense"):
        shutil.move(tmp_path / "0_Transformer" / name, tmp_path)
    shutil.copy(embedder / "config_sentence_transformers.json", tmp_path)
    (tmp_path / "modules.json").write_text(json.dumps(listed))
    job = f"data.path={beir}", "model.task=text_embedding"
    old, new = (network_logits(open_model(f"model.id={one}", *job)) for one in (tmp_path, embedder))
    assert (old == new).all()


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("modules.json", ".Dense", ".WeightedLayerPooling", "module WeightedLayerPooling"),
        ("modules.json", '"2_Dense"', '"../2_Dense"', "leaves its folder"),
        ("modules.json", '"2_Dense"', '"3_Absent"', r"Dense module .*\(3_Absent\) cannot be used"),
        ("1_Pooling/config.json", '"mean"', '"median"', "pooling mode median"),
        ("2_Dense/config.json", "torch.nn.modules.activation.Tanh", "os.abort", "os.abort"),
    ],
)
def test_an_unsupported_module_is_refused_by_name(
    run_job, job, embedder, tmp_path, file, old, new, message
):
    folder = shutil.copytree(embedder, tmp_path / "model")
    (folder / file).write_text((folder / file).read_text().replace(old, new))
    with pytest.raises(UserError, match=message):
        run_job(*job, f"model.id={folder}", "dry_run=true")


def test_a_modules_files_are_part_of_the_checkpoints_digest(configure, embedder, tmp_path):
    folder = shutil.copytree(embedder, tmp_path / "model")
    model = configure("model=custom", f"model.id={folder}").model
    before = find_checkpoint(model).digest
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode": "cls"}')
    assert find_checkpoint(model).digest != before


def test_e5_gets_its_prompts_unless_others_are_set(open_model, beir, tmp_path):
    folder = shutil.move(save_embedder(tmp_path), tmp_path / "e5-small-v2")
    job = f"model.id={folder}", f"data.path={beir}", "model.task=text_embedding"
    for overrides, query in (((), "query: "), (("model.query_prompt='good '",), "good ")):
        open_model(*job, *overrides).predictor.save(tmp_path)
        saved = json.loads((tmp_path / "config_sentence_transformers.json").read_text())
        assert saved["prompts"] == {"query": query, "document": "passage: "}


def test_the_figures_are_a_recount_from_the_delivered_folder(run_job, job, embedder):
    outcome = run_job(
        *job, "algorithm=[refit_pruning,distillation,quantization]", "benchmark.enabled=true"
    )
    metrics, new, old = outcome.metrics, delivered(outcome), SentenceTransformer(str(embedder))
    assert outcome.result.quality_metric["name"] == "ndcg_at_10"
    assert metrics["eval_samples"] == len(ASKED)
    runs = {"baseline_ndcg_at_10": (old, old), "ndcg_at_10": (new, new)}
    runs = {
        name: ranked(*two) for name, two in (runs | {"ndcg_at_10_old_index": (new, old)}).items()
    }
    for name, run in runs.items():
        assert metrics[name] == pytest.approx(trec_mean(JUDGED, run), abs=2e-3), name
    before, after = (
        [set(sorted(found, key=found.get)[-10:]) for found in runs[name].values()]
        for name in ("baseline_ndcg_at_10", "ndcg_at_10")
    )
    shared = np.mean([len(a & b) for a, b in zip(before, after, strict=True)]) / 10
    assert metrics["top10_overlap"] == pytest.approx(shared, abs=0.011)
    vectors = (one.encode_query(list(ASKED.values()), batch_size=1) for one in (new, old))
    assert metrics["cosine_similarity"] == pytest.approx(
        np.multiply(*vectors).sum(1).mean(), abs=1e-3
    )
    assert metrics["parameters"] < 0.85 * metrics["baseline_parameters"]
    assert metrics["throughput"] == pytest.approx(32_000 / metrics["latency_ms"])
    assert 0 < metrics["query_latency_ms"] < metrics["latency_ms"]
    readme = (outcome.folder / "model/README.md").read_text()
    assert "specialised to the corpus" in readme
    assert f"{metrics['ndcg_at_10_old_index']:.3f} on the old index" in readme
    assert runner.load(outcome.folder / "torch").pooler is None


@pytest.mark.parametrize(
    "recipe",
    [
        ("algorithm=[movement_sparsity,qat]", "algorithm.target_sparsity=0.3", "train.epochs=2"),
        ("algorithm=quantization", "algorithm.max_drop=0.01", "backend=onnx"),
        pytest.param(("algorithm=quantization", "backend=fx"), marks=pytest.mark.slow),
        ("algorithm=weight_compression", "backend=torch"),
    ],
    ids=lambda recipe: recipe[-1],
)
def test_other_algorithms_and_backends_keep_the_vectors(run_job, job, embedder, recipe):
    outcome = run_job(*job, *recipe, "data.max_train=40")
    models = delivered(outcome), SentenceTransformer(str(embedder))
    cosine = np.multiply(*(one.encode_query(list(ASKED.values())) for one in models)).sum(1).mean()
    assert outcome.metrics["cosine_similarity"] == pytest.approx(cosine, abs=2e-3)
    assert cosine > 0.95


def test_mpnet_is_pruned_with_its_shared_position_bias(run_job, beir, tmp_path):
    folder = save_embedder(tmp_path, "mpnet", layers=tiny.LAYERS)
    outcome = run_job(f"model.id={folder}", f"data.path={beir}", "algorithm=refit_pruning", *QUICK)
    assert 0 < outcome.metrics["num_heads"] < tiny.LAYERS * tiny.HEADS
    assert outcome.metrics["cosine_similarity"] > 0.95
    new = delivered(outcome)
    assert outcome.metrics["ndcg_at_10"] == pytest.approx(trec_mean(JUDGED, ranked(new, new)))


def test_the_gate_also_holds_on_the_old_index(run_job, job, embedder, tmp_path):
    old = SentenceTransformer(str(embedder))
    run = ranked(old, old).items()
    judged = {query: dict.fromkeys(sorted(found, key=found.get)[-10:], 1) for query, found in run}
    data = f"data.path={write_beir(tmp_path, CORPUS, ASKED, judged)}"
    ruin = (data, "algorithm=refit_pruning", "algorithm.target_sparsity=0.99")
    with pytest.raises(GateError, match=r"old index dropped by .* gate\.max_quality_drop is 0\.0"):
        run_job(*job, *ruin, "gate.max_quality_drop=0")
    with pytest.raises(GateError, match=r"gate\.min_top10_overlap is 0\.99"):
        run_job(*job, *ruin, "gate.min_top10_overlap=0.99")


def test_a_query_that_is_in_the_corpus_does_not_find_itself(run_job, tmp_path):
    model = f"model.id={save_embedder(tmp_path)}"

    def metrics(name, corpus):
        data = write_beir(tmp_path / name, corpus, {"q0": ASKED["q0"]}, {"q0": JUDGED["q0"]})
        return run_job(model, f"data.path={data}", "algorithm=none", *QUICK).metrics

    judged = {key: CORPUS[key] for key in JUDGED["q0"]}
    with_itself = metrics("with", judged | {"q0": {"title": "", "text": ASKED["q0"]}})
    assert with_itself["ndcg_at_10"] == metrics("without", judged)["ndcg_at_10"]


def test_scored_pairs_give_spearman(run_job, job, tmp_path):
    texts = texts_of(CORPUS)
    rows = [
        (a, f"{a[: n % 40]} {b}", n % 40 / 8)
        for n, (a, b) in enumerate(zip(texts, texts[::-1], strict=True))
    ]
    data = tiny.write_splits(tmp_path, rows[:50], rows[70:], ("sentence1", "sentence2", "score"))
    outcome = run_job(*job, f"data.path={data}", "algorithm=quantization")
    first, second, scores = zip(*rows[70:], strict=True)
    model = delivered(outcome)
    found = np.multiply(*(model.encode(list(one), batch_size=1) for one in (first, second))).sum(1)
    assert outcome.metrics["quality"] == outcome.metrics["spearman"]
    assert outcome.metrics["spearman"] == pytest.approx(stats.spearmanr(found, scores)[0], abs=2e-3)
    assert outcome.metrics["eval_samples"] == 50


def test_plain_texts_are_judged_by_the_baseline(run_job, job, embedder, tmp_path, configure):
    rows = [[text] for text in texts_of(CORPUS)]
    data = tiny.write_splits(tmp_path, rows[:90], rows[90:], ["text"])
    outcome = run_job(*job, f"data.path={data}", "algorithm=refit_pruning")
    models, metrics = (delivered(outcome), SentenceTransformer(str(embedder))), outcome.metrics
    vectors = (one.encode_document(texts_of(CORPUS)[90:]) for one in models)
    assert outcome.result.quality_metric["name"] == "cosine_similarity"
    assert metrics["quality"] == pytest.approx(np.multiply(*vectors).sum(1).mean(), abs=1e-4)
    assert metrics["quality_drop"] == pytest.approx(1 - metrics["quality"], abs=1e-6)
    assert 0.5 < metrics["top10_overlap"] < 1
    plan, gate = plan_search(configure("model=custom", *job, f"data.path={data}"))
    assert [route.starts_untrained for route in plan.routes] == [False]
    assert "gate.min_top10_overlap=0.7" in gate


def test_no_evaluation_query_is_trained_on_even_as_a_document(open_model, tmp_path):
    corpus = CORPUS | {key: {"title": "", "text": text.upper()} for key, text in ASKED.items()}
    data = write_beir(tmp_path / "data", corpus, ASKED, JUDGED)
    model = save_embedder(tmp_path)
    opened = open_model(f"model.id={model}", f"data.path={data}", "model.task=text_embedding")
    trained = [row.features for row in [*opened.train_examples, *opened.transfer_examples(2)]]
    assert len(trained) > 1000
    assert not any(row.features in trained for row in opened.eval_examples[-len(ASKED) :])


def test_an_embedder_with_classes_is_still_made_a_classifier(
    run_job, tmp_path, configure, reviews_folder
):
    model = f"model.id={save_embedder(tmp_path)}"
    outcome = run_job(model, "dry_run=true")
    assert outcome.result.facts.task == "text_classification"
    assert "unless model.task names another" in "".join(outcome.report.all("note", "text"))
    plan, _ = plan_search(configure("model=custom", model, f"data.path={reviews_folder}"))
    assert [route.starts_untrained for route in plan.routes] == [True]


def test_a_student_of_another_width_is_refused(run_job, job, tmp_path):
    student = f"algorithm.student={save_embedder(tmp_path)}"
    with pytest.raises(UserError, match="vectors of width 32"):
        run_job(*job, "algorithm=distillation", student)


def test_a_logged_model_embeds_queries_and_documents(served, job, embedder):
    _, model = served(*job)
    query, document = model.predict([["good a", "query"], ["good a", "document"]])
    expected = SentenceTransformer(str(embedder))
    assert query["embedding"] == pytest.approx(expected.encode_query("good a"), abs=1e-4)
    assert document["embedding"] == pytest.approx(expected.encode_document("good a"), abs=1e-4)


def test_the_baseline_is_exact_at_any_precision(run_job, job, embedder):
    metrics = run_job(*job, "algorithm=weight_compression", "runtime.precision=auto").metrics
    original = SentenceTransformer(str(embedder))
    expected = trec_mean(JUDGED, ranked(original, original))
    assert metrics["baseline_ndcg_at_10"] == pytest.approx(expected)
