"""Today's decoder families pass every stage, and the delivered folder runs in OpenVINO GenAI."""

import csv

import openvino
import openvino_genai
import pytest
import tiny_lm
import torch

from runner.runtime.openvino import EXACT, Runtime, read_ir
from runner.tasks.text_generation.decoding import generate

SIZES = {"intermediate_size": 64, "num_key_value_heads": 1, "num_hidden_layers": 1}
SLIDING = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
SLIDING |= {"num_hidden_layers": 2}
FAMILIES = {
    "qwen2": {},
    "qwen3": {"head_dim": 16},
    "gemma": {"head_dim": 16},
    "gemma2": {"head_dim": 16, **SLIDING},
    "gemma3_text": {"head_dim": 16, **SLIDING},
    "phi3": {},
    "mistral": {"sliding_window": 8},
}
IN_F32 = {
    "INFERENCE_PRECISION_HINT": "f32",
    "KV_CACHE_PRECISION": "f32",
    "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_passes_every_stage(run_job, lm_job, open_model, tmp_path, family):
    changes = SIZES | FAMILIES[family] | {"initializer_range": 0.2, "tie_word_embeddings": False}
    network = tiny_lm.untrained(family, max_position_embeddings=96, **changes).eval()
    own = (*lm_job("llama"), f"model.id={tiny_lm.save(network, tmp_path)}")
    job, opened = run_job(*own, "similarity.enabled=false"), open_model(*own)
    assert job.metrics["export_max_rel_diff"] < 1e-4
    per_block = 4 if family == "phi3" else 7
    assert job.metrics["num_int4_layers"] == changes["num_hidden_layers"] * per_block
    assert job.metrics["kl_divergence"] > 0
    windows = [torch.tensor([row.features]) for row in opened.eval_examples]
    total = sum(network(one, labels=one).loss.item() * (one.shape[1] - 1) for one in windows)
    expected = torch.tensor(total / job.metrics["eval_tokens"]).exp().item()
    assert job.metrics["baseline_perplexity"] == pytest.approx(expected, rel=1e-4)

    prompt = opened.predictor.collate([opened.predictor.prompt(tiny_lm.paragraphs(1, 0)[0])])
    (ours,) = generate(Runtime(read_ir(job.folder / "model"), EXACT), prompt, 12, ())
    pipeline = openvino_genai.LLMPipeline(job.folder / "model", "CPU", **IN_F32)
    ids = openvino_genai.TokenizedInputs(
        *(openvino.Tensor(prompt[name]) for name in ("input_ids", "attention_mask"))
    )
    assert pipeline.generate(ids, max_new_tokens=12, ignore_eos=True).tokens == [ours]


def test_genai_answers_a_chat_as_the_job_did(run_job, lm_job, tmp_path):
    folder = tiny_lm.save(tiny_lm.network("llama"), tmp_path, tiny_lm.CHAT_TEMPLATE)
    job = run_job(*lm_job("llama"), f"model.id={folder}", "benchmark.enabled=false")
    pipeline = openvino_genai.LLMPipeline(job.folder / "model", "CPU", **IN_F32)
    assert pipeline.get_tokenizer().chat_template
    with (job.folder / "answers.csv").open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        answer = str(pipeline.generate(row["prompt"], max_new_tokens=12))
        assert answer.replace(" ", "") == row["answer"].replace(" ", "") != ""
    assert "LLMPipeline" in (job.folder / "model/README.md").read_text()
