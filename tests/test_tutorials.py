"""Runs each tutorial's commands and code, on tiny models under the names that it uses."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import tiny
import tiny_lm
import tiny_nli
import tiny_search
import tiny_tokens
import transformers
from optimum.intel import OVModelForCausalLM
from seqeval.metrics.sequence_labeling import get_entities
from servers import on_a_thread, open_served

from runner import Predictor, evaluate, predict
from runner.serve import command as serve

TUTORIALS = Path(__file__).parents[1] / "docs/tutorials"
QUICK = ("train.epochs=1", "benchmark.seconds=0", "benchmark.serving=false")
QUICK += ("calibration.samples=16",)


def classifier(folder, request):
    tiny.save(tiny.classifier(layers=1), folder / "my-classifier")
    tiny.write_csv(folder / "reviews.csv", tiny.reviews(200, seed=1))
    return ("algorithm.lookup_steps=5",)


def zero_shot(folder, request):
    tiny.write_csv(folder / "texts.csv", [row[:1] for row in tiny.reviews(200, seed=1)], ["text"])
    (folder / "classes.txt").write_text("negative: wordaa wordaa\npositive: wordee\n")
    student = tiny.save(tiny.encoder(layers=1), folder / "student")
    teacher = (f"model.id={tiny_nli.save_trained(folder / 'nli')}", tiny_nli.HYPOTHESIS)
    training = ("train.epochs=15", "train.learning_rate=6e-3", "train.freeze_embeddings=false")
    return (*teacher, *training, f"algorithm.student={student}", "algorithm.max_sparsity=0.3")


def fill_in_labels(file):
    rows = [(text, dict(tiny.reviews(200, seed=1))[text]) for text in pd.read_csv(file)["text"]]
    tiny.write_csv(Path(file), rows)


def embedder(folder, request):
    shutil.copytree(tiny_search.save_embedder(folder / "source"), folder / "my-embedder")
    (folder / "documents").mkdir()
    for number, text in enumerate(tiny_search.texts_of(tiny_search.collection()[0])):
        (folder / f"documents/{number}.txt").write_text(text)
    # A tiny model's time is all fixed cost, so a speed-up is out of its reach.
    return ("algorithm.spans_per_row=0", "algorithm.max_sparsity=0.3")


def tagger(folder, request):
    names = dict(enumerate(tiny_tokens.TAGS))
    tiny_tokens.save(
        transformers.AutoModelForTokenClassification, folder / "my-tagger", id2label=names
    )
    for seed, split in enumerate(("train", "validation")):
        tiny_tokens.write_conll(
            folder / f"sentences/{split}.conll", tiny_tokens.sentences(60, seed)
        )
    return ()


def language_model(folder, request):
    shutil.copytree(request.getfixturevalue("lm_folder")("llama"), folder / "my-llm")
    (folder / "my-llm/chat_template.jinja").write_text(tiny_lm.CHAT_TEMPLATE)
    chats = ({"messages": [{"role": "user", "content": one}]} for one in tiny_lm.paragraphs(30, 1))
    tiny_search.write_lines(folder / "chats.jsonl", chats)
    question = {"query": "the nouna", "choices": ["verba", "verbe"], "gold": 0}
    tiny_search.write_lines(folder / "questions.jsonl", [question] * 3)
    return tuple(one for one in request.getfixturevalue("lm_job")("llama") if "similarity" in one)


def check_classifier(variables, printed):
    (answer,) = Predictor.load("classifier-job/model").predict(["A fine film."])
    assert printed == answer["prediction"]
    assert float(variables["logits"].softmax(-1).max()) == pytest.approx(answer["score"], abs=0.02)


def check_zero_shot(variables, printed):
    (answer,) = Predictor.load("zero-shot-job/model").predict(["My parcel never came."])
    assert printed == answer["prediction"]


def check_embedder(variables, printed):
    predictor = Predictor.load("embedder-job/model", role="query")
    (answer,) = predictor.predict(["How do I return a parcel?"])
    assert variables["query"][0] == pytest.approx(answer["prediction"], abs=0.03)


def check_tagger(variables, printed):
    words = ["Ada", "Lovelace", "lived", "in", "London", "."]
    (answer,) = Predictor.load("tagger-job/model").predict([words])
    tags = [line.split()[1] for line in printed.splitlines()]
    first_tokens = [variables["inputs"].word_ids().index(word) for word in range(len(words))]
    assert get_entities([tags[token] for token in first_tokens]) == get_entities(
        answer["prediction"]
    )


def check_language_model(variables, printed):
    model = OVModelForCausalLM.from_pretrained("llm-job/model")
    tokenizer = transformers.AutoTokenizer.from_pretrained("llm-job/model")
    chat = [{"role": "user", "content": "Where is my parcel?"}]
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    tokens = model.generate(**inputs, max_new_tokens=3, do_sample=False)[0, -3:]
    assert printed.startswith(tokenizer.decode(tokens).strip())


def ask_the_server(text, model):
    route, body = re.search(r"curl 127\.0\.0\.1:8000(\S+) .* -d '(.*)'", text).groups()
    with on_a_thread(open_served(Path(model))) as client:
        assert re.search("score|embedding|prediction", client.post(route, content=body).text)


CHECKS = {
    classifier: check_classifier,
    zero_shot: check_zero_shot,
    embedder: check_embedder,
    tagger: check_tagger,
    language_model: check_language_model,
}


@pytest.mark.parametrize("in_a_shell", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("write_files", CHECKS)
def test_a_tutorial_runs(write_files, in_a_shell, run_job, request, tmp_path, monkeypatch, capsys):
    text = (TUTORIALS / f"{write_files.__name__.replace('_', '-')}.md").read_text("utf-8")
    quick = (*QUICK, *write_files(tmp_path, request))
    monkeypatch.chdir(tmp_path)
    commands = list(map(shlex.split, re.findall(r"^    python -m (.*)", text, re.MULTILINE)))
    assert len(commands) >= 2
    for module, *arguments in commands:
        arguments += quick if module == "runner" else ()
        if module == "runner.evaluate":
            fill_in_labels(arguments[-1].removeprefix("data.path="))
            arguments.append("benchmark.enabled=false")
        if module == "runner.serve" and "--port" in arguments:
            ask_the_server(text, arguments[0])
        elif in_a_shell:
            subprocess.run([sys.executable, "-m", module, *arguments], check=True)
        elif module == "runner.serve":
            serve.main(arguments)
        elif module == "runner.evaluate":
            evaluate.main(arguments)
        elif module == "runner.predict":
            predict.main(arguments)
        else:
            job = run_job(*(one for one in arguments if not one.startswith("hydra.")))
            for folder in re.findall(r"hydra\.run\.dir=(\S+)", " ".join(arguments)):
                Path(folder).symlink_to(job.folder)
    for output in re.findall(r"--output (\S+)", text):
        first = Path(output).read_text().splitlines()[0]
        assert "prediction" in (json.loads(first) if output.endswith(".jsonl") else first)
    (code,) = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    capsys.readouterr()
    exec(code, variables := {})
    CHECKS[write_files](variables, capsys.readouterr().out.strip())
