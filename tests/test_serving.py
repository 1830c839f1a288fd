import base64
import json
import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import tiny
import tiny_search
from clean_environment import HIDE_OTHER_PACKAGES
from mlflow.exceptions import MlflowException
from sentence_transformers import SentenceTransformer


def test_texts_get_the_labels_that_were_scored(served):
    job, model = served()
    texts, labels = zip(*tiny.reviews(100, seed=2), strict=True)
    answers = model.predict(list(texts))
    right = sum(answer["label"] == label for answer, label in zip(answers, labels, strict=True))
    assert right / 100 == job.metrics["accuracy"] > 0.8
    assert model.predict(pd.DataFrame({"text": texts[:2]})) == answers[:2]
    assert model.predict({"text": np.array(texts[:2])}) == answers[:2]
    with pytest.raises(MlflowException, match="string"):
        model.predict([1.5])
    assert model.metadata.signature.outputs.input_names() == ["label", "score"]


def test_a_model_for_pairs_takes_both_texts(served, tmp_path):
    splits = (
        [("a", *row) for row in tiny.reviews(count, seed)] for count, seed in [(320, 1), (40, 2)]
    )
    data = tiny.write_splits(tmp_path / "data", *splits, ("sentence1", "sentence2", "label"))
    _, model = served(f"data.path={data}")
    one, other = model.predict([["a", "good great"], ["a", "bad awful"]])
    assert (one["label"], other["label"]) == ("positive", "negative")


IN_A_CLEAN_ENVIRONMENT = f"""{HIDE_OTHER_PACKAGES}
import json

folder, rows = Path(sys.argv[1]), json.loads(sys.stdin.read())
hide_other_packages(folder)
import mlflow

answers = mlflow.pyfunc.load_model(str(folder)).predict(rows)
assert Path(sys.modules["runner"].__file__).is_relative_to(folder)
print(json.dumps(answers))
"""


def answers_without_this_package(folder, rows):
    assert "runner" not in (folder / "requirements.txt").read_text()
    command = [sys.executable, "-c", IN_A_CLEAN_ENVIRONMENT, folder]
    done = subprocess.run(command, input=json.dumps(rows), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize(
    ("family", "task"),
    [
        ("resnet", "image_classification"),
        ("vit", "image_classification"),
        ("wav2vec2", "audio_classification"),
    ],
)
def test_files_get_the_labels_that_were_scored(
    served, family_job, pictures_folder, clips_folder, family, task
):
    job, model = served(*family_job(family))
    assert job.result.facts.task == task
    files = sorted(
        (clips_folder if family == "wav2vec2" else pictures_folder).glob("validation/*/*")
    )
    rows = [base64.b64encode(file.read_bytes()).decode() for file in files]
    answers = model.predict(rows)
    assert model.predict([file.read_bytes() for file in files]) == answers
    chances = [
        answer["score"] if answer["label"].lower() == file.parent.name else 1 - answer["score"]
        for answer, file in zip(answers, files, strict=True)
    ]
    assert -sum(map(math.log, chances)) / len(files) == pytest.approx(
        job.metrics["eval_loss"], rel=0.02
    )


@pytest.mark.slow
@pytest.mark.parametrize("family", ["resnet", "vit", "wav2vec2"])
def test_files_are_answered_without_this_package(
    served, family_job, pictures_folder, clips_folder, tmp_path, family
):
    folder = clips_folder if family == "wav2vec2" else pictures_folder
    _, model = served(*family_job(family))
    rows = [base64.b64encode(file.read_bytes()).decode() for file in folder.glob("validation/*/*")]
    assert answers_without_this_package(tmp_path / "model", rows) == model.predict(rows)


WITHOUT_TORCH = """
import json, sys
sys.modules["torch"] = None
import mlflow
print(json.dumps(mlflow.pyfunc.load_model(sys.argv[1]).predict(json.load(sys.stdin))))
"""


def test_an_embedder_is_served_without_torch(served, tmp_path):
    source = tiny_search.save_embedder(tmp_path / "source")
    data = tiny_search.write_beir(tmp_path / "data", *tiny_search.collection(40, 20))
    served(f"model.id={source}", f"data.path={data}", "runtime.precision=f32")
    texts = ["Good, GREAT é", "", "bad " * 100]
    command = [sys.executable, "-c", WITHOUT_TORCH, tmp_path / "model"]
    done = subprocess.run(command, input=json.dumps(texts), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = [row["embedding"] for row in json.loads(done.stdout.splitlines()[-1])]
    np.testing.assert_allclose(found, SentenceTransformer(str(source)).encode(texts), atol=1e-4)


def test_a_prompt_gets_its_answer(served, lm_job, tmp_path):
    _, model = served(*lm_job("llama"))
    assert model.predict(["the nouna"])[0]["answer"].startswith("verba thinga .")
    (answer,) = answers_without_this_package(tmp_path / "model", ["the nouna"])
    assert answer["answer"].startswith("verba thinga .")
