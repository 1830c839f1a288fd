"""Each published benchmark: its jobs, its peer, and what is timed."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import memory
import texts
import timing
from workspace import DATA, Figures, Workspace

from runner import Result

UNTIMED = "benchmark.enabled=false"
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
NER = "dslim/bert-base-NER"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
WITH_AVX2_ALONE = dict.fromkeys(("ONEDNN_MAX_CPU_ISA", "MKL_ENABLE_INSTRUCTIONS"), "AVX2")
WITH_AVX2_ALONE["ATEN_CPU_CAPABILITY"] = "avx2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def classifier(work: Workspace) -> Figures:
    data = f"data.path={DATA / 'sst2'}"
    job = ("model=distilbert", data, "benchmark.sequence_length=128")
    models = {
        "float": work.job("float", *job, "algorithm=none", UNTIMED),
        "int8": work.job("int8", *job, "algorithm=quantization", UNTIMED),
        "this": work.job("this", *job, "algorithm=quantization", "export.cpu=this", UNTIMED),
        "refit": work.job("refit", *job, "algorithm=refit_int8"),
        "student": work.job("student", "experiment=bert_sst2_fastest", *job),
    }
    work.peer(
        "peer",
        "int8.py",
        "SequenceClassification",
        DISTILBERT,
        texts.as_lines(work.folder, texts.sst2("train")),
    )
    models["peer"] = work.scored("peer-scores", work.model("float"), work.model("peer"), data)
    for name in ("int8", "this"):
        as_avx2 = {"ONEDNN_MAX_CPU_ISA": "AVX2"}
        scores = work.scored(f"{name}-avx2", work.model(name), data, environment=as_avx2)
        models[name]["quality_with_avx2"] = scores["quality"]
    rows = timing.real_rows(texts.sst2("validation"), work.model("int8"), 32)
    return _with_timings(work, models, tokens=timing.fixed_length(128), rows=rows)


def tagger(work: Workspace) -> Figures:
    data = f"data.path={DATA / 'wikineural'}"
    models = {
        "int8": work.job("int8", "model=ner", data, "algorithm=quantization", UNTIMED),
        "refit": work.job("refit", "model=ner", data, "algorithm=refit_int8"),
    }
    work.peer(
        "peer",
        "int8.py",
        "TokenClassification",
        NER,
        texts.as_lines(work.folder, texts.wikineural("train")),
    )
    models["peer"] = work.scored("peer-scores", work.model("peer"), data)
    rows = timing.real_rows(texts.wikineural("validation"), work.model("int8"), 32)
    return _with_timings(work, models, rows=rows)


def embedder(work: Workspace) -> Figures:
    data = f"data.path={DATA / 'cranfield'}"
    job = ("model=custom", f"model.id={MINILM}", data)
    models = {
        "int8": work.job("int8", *job, "algorithm=quantization", UNTIMED),
        "distilled": work.job("distilled", *job, "algorithm=distil_1_5x_int8"),
    }
    work.peer("peer", "sentence_int8.py", MINILM, DATA / "cranfield")
    models["peer"] = work.scored("peer-scores", work.model("peer"), data)
    documents = timing.real_rows(texts.cranfield("corpus"), work.model("int8"), 3, batch_size=32)
    queries = timing.real_rows(texts.cranfield("queries"), work.model("int8"), 32)
    return _with_timings(work, models, documents=documents, queries=queries)


def merged_text(work: Workspace) -> Figures:
    data, documents = f"data.path={DATA / 'cranfield'}", texts.cranfield("corpus")
    pairs = list(zip(itertools.cycle(texts.cranfield("queries")), documents))
    figures = {}
    for name, model, recipe, rows in (
        ("embedder", "model=minilm", "merge_distil_int8", documents),
        ("reranker", "model=reranker", "merge_distil_mild_int8", pairs),
    ):
        recipes = {"int8": "quantization", "merged": "merge_int8", "distilled": recipe}
        models = {
            kind: work.job(f"{name}-{kind}", model, data, f"algorithm={algorithm}", UNTIMED)
            for kind, algorithm in recipes.items()
        }
        batches = timing.real_rows(rows, work.model(f"{name}-int8"), 3, batch_size=32)
        folders = {kind: work.model(f"{name}-{kind}") for kind in models}
        timings = timing.compare(folders, documents=batches)
        figures[name] = {kind: scores | timings[kind] for kind, scores in models.items()}
    return figures


def reader(work: Workspace) -> Figures:
    job = ("model=reader", f"data.path={DATA / 'squad'}", "data.max_eval=1500")
    models = {
        "int8": work.job("int8", *job, "algorithm=quantization", UNTIMED),
        "refit": work.job("refit", *job, "algorithm=refit_int8", UNTIMED),
    }
    return _with_timings(work, models, rows=timing.real_rows(texts.squad(), work.model("int8"), 32))


def images(work: Workspace) -> Figures:
    recipes = {"int8": "quantization", "merged": "merge_refit_int8"}
    return _for_images(work, "model=vit", recipes)


def convolutions(work: Workspace) -> Figures:
    return _for_images(work, "model=resnet18", {"int8": "quantization"})


def _for_images(work: Workspace, model: str, recipes: Mapping[str, str]) -> Figures:
    folder = DATA / "imagenet-sample"
    models = {
        name: work.job(name, model, f"data.path={folder}", f"algorithm={recipe}", UNTIMED)
        for name, recipe in {**recipes, "float": "none"}.items()
    }
    files = sorted(folder.glob("validation/*/*"))
    return _with_timings(work, models, rows=timing.real_rows(files, work.model("int8"), 8))


def multi_label(work: Workspace) -> Figures:
    return _fine_tuned(
        work, f"model.id={MINILM}", "goemotions", texts.columns("goemotions", "text")
    )


def regression(work: Workspace) -> Figures:
    pairs = texts.columns("stsb", "sentence1", "sentence2")
    return _fine_tuned(work, f"model.id={MINILM}", "stsb", pairs, "model.task=text_regression")


def _fine_tuned(work: Workspace, model: str, name: str, rows: Sequence[Any], *more: str) -> Figures:
    """Plain int8 of a model that its job fine-tunes, and that model in float."""
    job = ("model=custom", f"data.path={DATA / name}", *more, UNTIMED)
    baseline = f"model.id={work.folder / 'int8/baseline'}"
    models = {
        "int8": work.job("int8", *job, model, "algorithm=quantization"),
        "float": work.job("float", *job, baseline, "algorithm=none"),
    }
    return _with_timings(work, models, rows=timing.real_rows(rows, work.model("int8"), 32))


def audio(work: Workspace) -> Figures:
    data = f"data.path={DATA / 'spoken-digits'}"
    int8 = work.job("int8", "model=wav2vec2", data, "algorithm=quantization")
    fine_tuned = ("model=custom", f"model.id={work.folder / 'int8/baseline'}")
    models = {
        "int8": int8,
        "float": work.job("float", *fine_tuned, data, "algorithm=none", UNTIMED),
    }
    files = sorted((DATA / "spoken-digits").glob("validation/*/*"))
    return _with_timings(work, models, rows=timing.real_rows(files, work.model("int8"), 16))


def language_model(work: Workspace) -> Figures:
    data = (f"data.path={DATA / 'wikitext2'}", "data.max_eval=8", "similarity.enabled=false")
    models = {
        recipe: work.job(recipe, "model=smollm2", *data, f"algorithm={recipe}")
        for recipe in ("int8_weights", "int4_weights", "int4_awq")
    }
    work.peer("peer", "int4_weights.py", SMOLLM2)
    return models | {"peer": work.scored("peer-scores", work.model("peer"), *data)}


def serving(work: Workspace) -> Figures:
    job = ("model=custom", f"model.id={MULTILINGUAL}", "algorithm=quantization", UNTIMED)
    figures = work.job("int8", *job, "tracking.log_model=true")
    run = Result.load(work.folder / "int8").mlflow_run_id
    store = f"sqlite:///{work.folder / 'outputs/mlflow.db'}"
    words = " ".join(texts.sst2("train")).split()
    peak = memory.of_mlflow_server(store, f"runs:/{run}/model", words)
    return {"size_mb": figures["size_mb"], "commit": figures["commit"], "peak_mb": peak}


def demo(work: Workspace) -> Figures:
    overrides = ("model=bert", "algorithm=movement_sparsity")
    in_f32 = ("finetune.precision=f32", "train.precision=f32")
    figures = work.job("demo", *overrides, *in_f32, environment=WITH_AVX2_ALONE)
    metrics = Result.load(work.folder / "demo").metrics
    return figures | {
        stage: round(metrics[f"time/{stage}"] / 60, 1) for stage in ("baseline", "train")
    }


def rows(work: Workspace) -> Figures:
    return {str(count): memory.of_reading(work.folder, count) for count in (100_000, 1_000_000)}


def _with_timings(
    work: Workspace, models: Mapping[str, Figures], **workloads: timing.Workload
) -> Figures:
    timings = timing.compare({name: work.model(name) for name in models}, **workloads)
    return {name: figures | timings[name] for name, figures in models.items()}
