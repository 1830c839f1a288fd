import base64
import math

import mlflow
import pandas as pd
import pytest
import tiny
from mlflow.exceptions import MlflowException

from runner.tracking.served_model import save_served_model


@pytest.fixture
def served(run_job, configure, tmp_path):
    def serve(task, *overrides):
        overrides = (*overrides, "algorithm=none", "benchmark.enabled=false")
        job, values = run_job(*overrides), configure(*overrides).model_dump(mode="json")
        save_served_model(job.folder / "model", task, values, tmp_path / "model")
        return job, mlflow.pyfunc.load_model(str(tmp_path / "model"))

    return serve


def test_texts_get_the_labels_that_were_scored(served):
    job, model = served("text_classification")
    texts, labels = zip(*tiny.reviews(100, seed=2), strict=True)
    answers = model.predict(list(texts))
    right = sum(answer["label"] == label for answer, label in zip(answers, labels, strict=True))
    assert right / 100 == job.metrics["accuracy"] > 0.8
    assert model.predict(pd.DataFrame({"text": texts[:2]})) == answers[:2]
    with pytest.raises(MlflowException, match="one text or two"):
        model.predict([1.5])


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
    job, model = served(task, *family_job(family))
    files = sorted(
        (clips_folder if family == "wav2vec2" else pictures_folder).glob("validation/*/*")
    )
    answers = model.predict([base64.b64encode(file.read_bytes()).decode() for file in files])
    chances = [
        answer["score"] if answer["label"].lower() == file.parent.name else 1 - answer["score"]
        for answer, file in zip(answers, files, strict=True)
    ]
    assert -sum(map(math.log, chances)) / len(files) == pytest.approx(
        job.metrics["eval_loss"], rel=0.02
    )


def test_a_prompt_gets_its_answer(served, lm_job):
    _, model = served("text_generation", *lm_job("llama"))
    assert model.predict(["the nouna"])[0]["answer"].startswith("verba thinga .")
