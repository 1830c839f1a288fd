import csv
import json
import math
import shutil

import numpy as np
import openvino
import pytest
import tiny_lm
import torch
import transformers
from optimum.intel import OVModelForCausalLM

from runner import UserError
from runner.core.errors import GateError, UnsupportedError
from runner.planning.plan import make_plan
from runner.runtime.openvino import EXACT, Runtime, read_ir
from runner.tasks.text_generation import perplexity
from runner.tasks.text_generation.decoding import generate

COARSE = ("algorithm=int4_weights", "algorithm.all_layers=true", "algorithm.group_size=-1")


def answers(job):
    with (job.folder / "answers.csv").open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def greedy_answer(model, prompt):
    tokenizer = tiny_lm.tokenizer()
    inputs = tokenizer(prompt, return_tensors="pt")
    tokens = model.generate(**inputs, max_new_tokens=12, do_sample=False)
    return tokenizer.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)


@pytest.mark.parametrize(("family", "stateful"), [("llama", True), ("opt", False), ("gpt2", True)])
def test_the_baseline_scores_and_answers_as_transformers_does(
    run_job, lm_job, lm_folder, prose_folder, family, stateful
):
    own = ("algorithm=none", f"model.stateful={stateful}", "data.window=50")
    job = run_job(*lm_job(family), *own, "benchmark.enabled=true")
    network = transformers.AutoModelForCausalLM.from_pretrained(lm_folder(family))
    words = (prose_folder / "validation.txt").read_text().split()
    parts = (" ".join(words[start : start + 49]) for start in range(0, len(words), 49))
    windows = [tiny_lm.tokenizer()(part, return_tensors="pt")["input_ids"] for part in parts]
    assert {int(window[0, 0]) for window in windows} == {tiny_lm.tokenizer().bos_token_id}
    counts = [window.shape[1] - 1 for window in windows]
    losses = [network(window, labels=window).loss.item() for window in windows]
    assert counts[-1] < 49
    expected = math.exp(np.average(losses, weights=counts))
    assert job.metrics["perplexity"] == pytest.approx(expected, rel=1e-5)
    assert [job.metrics[name] for name in ("similarity", "agreement", "kl_divergence")] == [1, 1, 0]
    assert job.metrics["tokens_per_second"] == pytest.approx(1000 / job.metrics["latency_ms"])
    assert job.metrics["first_token_ms"] > 0
    assert job.report.warnings == ""

    exact = {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32"}
    exported = OVModelForCausalLM.from_pretrained(job.folder / "model", ov_config=exact)
    assert exported.stateful == stateful
    assert len(answers(job)) == 3
    for row in answers(job):  # ours were made in one padded batch
        assert row["answer"] == greedy_answer(network, row["prompt"])
        assert row["answer"] == greedy_answer(exported, row["prompt"])


def test_a_compressed_models_kv_cache_is_f16_and_is_reported_so(run_job, lm_job):
    job = run_job(*lm_job("llama"), "algorithm=int8_weights", "runtime.precision=auto")
    compiled = openvino.compile_model(job.folder / "model/openvino_model.xml", "CPU")
    assert compiled.get_property("KEY_CACHE_PRECISION") == openvino.Type.f16
    assert job.result.environment["kv_cache_precision"] == "f16"


def test_an_answer_ends_at_a_stop_token_while_others_go_on(run_job, lm_job, open_model):
    job, opened = run_job(*lm_job("llama"), "algorithm=none"), open_model(*lm_job("llama"))
    prompts = opened.predictor.collate(
        [
            opened.predictor.prompt("the nouna"),
            opened.predictor.prompt("a nounc verbc thingg . one"),
        ]
    )
    decoder, stop = Runtime(read_ir(job.folder / "model"), EXACT), tiny_lm.VOCABULARY.index(".")
    assert list(map(len, generate(decoder, prompts, 12, {stop}))) == [2, 3]


def test_batches_need_no_pad_token_and_leave_perplexity_as_it_is(run_job, lm_job):
    assert tiny_lm.tokenizer().pad_token is None
    quick = (*lm_job("llama"), "data.window=40", "similarity.enabled=false")
    single, batched = (
        run_job(*quick, f"calibration.batch_size={size}", f"data.eval_batch_size={size}")
        for size in (1, 4)
    )
    assert batched.metrics["perplexity"] == pytest.approx(single.metrics["perplexity"], rel=1e-5)
    assert "similarity" not in batched.metrics


def test_stored_baseline_logits_change_no_figure(run_job, lm_job):
    quick = (*lm_job("llama"), "data.window=24", "similarity.enabled=false", *COARSE)
    computed, stored = run_job(*quick), run_job(*quick)
    assert "baseline_logits" in stored.report.reused
    assert "baseline_logits" not in computed.report.reused
    for name in ("baseline_perplexity", "kl_divergence", "agreement"):
        assert stored.metrics[name] == computed.metrics[name] > 0


def test_the_baselines_answers_are_made_once_and_can_be_supplied(run_job, lm_job, tmp_path):
    first, second = run_job(*lm_job("llama"), "algorithm=none"), run_job(*lm_job("llama"), *COARSE)
    assert "baseline_answers" in second.report.reused

    rows = answers(first)
    rows[1]["baseline_answer"] = "thinga thingb user"
    with (file := tmp_path / "mine.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows([rows[0].keys(), *(row.values() for row in rows)])
    supplied = (*lm_job("llama"), "algorithm=none", "similarity.prompts=null")
    supplied += (f"similarity.baseline_answers={file}",)
    job = run_job(*supplied)
    changed, *same = answers(job)
    assert changed["baseline_answer"] == "thinga thingb user"
    assert [float(row["similarity"]) for row in same] == [1, 1]

    folder = next(value for value in supplied if "embedder" in value).partition("=")[2]
    embedder, tokenizer = transformers.AutoModel.from_pretrained(folder), tiny_lm.tokenizer()
    pair = (tokenizer(changed[key], return_tensors="pt") for key in ("answer", "baseline_answer"))
    cosine = torch.cosine_similarity(*(embedder(**one).last_hidden_state.mean(1) for one in pair))
    assert cosine.item() < 0.95
    assert job.metrics["similarity"] == pytest.approx((2 + cosine.item()) / 3)
    with pytest.raises(GateError, match=r"gate\.min_similarity is 0\.99"):
        run_job(*supplied, "gate.min_similarity=0.99")


def test_calibration_rows_are_cut_and_lose_unk_and_short_ones_are_skipped(
    open_model, lm_job, tmp_path
):
    (tmp_path / "train.txt").write_text("the <unk> nouna " * 8 + "\n\na nounb\n\n" + "<unk> " * 50)
    (tmp_path / "validation.txt").write_text("that <unk> nounc")
    overrides = (*lm_job("llama"), f"data.path={tmp_path}", "calibration.max_tokens=9")
    opened = open_model(*overrides, "calibration.min_tokens=5")
    (row,) = opened.train_examples
    assert tiny_lm.tokenizer().decode(row.features) == "<s>" + " the nouna" * 4
    assert opened.eval_examples[0].length == 4  # with BOS

    (tmp_path / "train.txt").write_text("a nounb")
    opened = open_model(*overrides)
    opened.task.expect_training_rows(4)
    with pytest.raises(UserError, match=r"lower calibration\.min_tokens"):
        _ = opened.train_examples


def test_chats_and_prompts_go_through_the_chat_template(open_model, lm_job, recorder, tmp_path):
    model = tiny_lm.save(tiny_lm.network("llama", steps=0), tmp_path / "m", tiny_lm.CHAT_TEMPLATE)

    def open_on(role, *overrides):
        chat = [{"role": role, "content": "the nouna"}, {"role": "assistant", "content": "verba"}]
        (tmp_path / "train.jsonl").write_text(json.dumps({"messages": chat}))
        (tmp_path / "validation.txt").write_text("that nounc")
        local = (f"data.path={tmp_path}", "calibration.min_tokens=1")
        return open_model(*lm_job("llama"), *local, *overrides)

    opened, decode = open_on("user", f"model.id={model}"), tiny_lm.tokenizer().decode
    assert decode(opened.train_examples[0].features) == "user the nouna assistant verba"
    assert decode(opened.predictor.prompt("one").features) == "user one assistant"
    assert recorder.warnings == ""
    with pytest.raises(UserError, match=r"train\.jsonl, line 1: odd role"):
        _ = open_on("robot", f"model.id={model}").train_examples
    open_on("user")
    assert "no chat template" in recorder.warnings


def test_max_eval_takes_the_first_windows_of_the_whole_text(open_model, lm_job, tmp_path):
    text = "\n\n".join(tiny_lm.paragraphs(100, seed=0))
    (tmp_path / "validation.txt").write_text(text)
    opened = open_model(
        *lm_job("llama"), f"data.path={tmp_path}", "data.max_eval=2", "data.window=9"
    )
    decode, words = tiny_lm.tokenizer().convert_ids_to_tokens, text.split()
    windows = [decode(row.features) for row in opened.eval_examples]
    assert windows == [["<s>", *words[:8]], ["<s>", *words[8:16]]]


def test_the_bundled_text_has_rows_to_calibrate_on_and_others_to_score(open_model, lm_job):
    opened = open_model(*lm_job("llama"), "data.path=null", "calibration.min_tokens=16")
    assert len(opened.train_examples) == 32
    assert len(opened.eval_examples) > 1


def test_a_model_that_predicts_nothing_is_flagged(open_model, lm_job, recorder):
    opened = open_model(*lm_job("llama"))
    inputs = opened.predictor.collate(opened.eval_examples[:1])
    flat = np.zeros((*inputs["input_ids"].shape, len(tiny_lm.VOCABULARY)), np.float32)
    peaked = flat + 20 * (np.arange(flat.shape[2]) == 0)
    batch = (inputs, peaked, perplexity.reduce_baseline(inputs, flat))
    opened.task.warn_of_defects(perplexity.compare([batch]))
    assert "as well as chance" in recorder.warnings
    assert "Do not ship it" in recorder.warnings


@pytest.mark.parametrize(
    ("overrides", "error", "message"),
    [
        ([], UnsupportedError, "one of: activation_sparsity, none, weight_compression"),
        (["algorithm=distillation"], UnsupportedError, "does not work with text_generation"),
        (["algorithm=none", "backend=fx"], UnsupportedError, "backend=onnx or backend=openvino"),
        (["algorithm=none", "gate.max_accuracy_drop=0.01"], UserError, "Use gate.max_quality_drop"),
        (["algorithm=none", "finetune.enabled=true"], UserError, "not trained here"),
        (["model=bert", "gate.min_similarity=0.9"], UserError, "for language models"),
        (
            ["algorithm=none", "gate.min_similarity=0.9", "similarity.enabled=false"],
            UserError,
            "needs similarity.enabled",
        ),
    ],
)
def test_what_does_not_suit_a_language_model_is_refused_at_once(
    configure, overrides, error, message
):
    with pytest.raises(error, match=message):
        make_plan(configure("model=smollm2", *overrides))


def test_what_does_not_suit_the_checkpoint_is_refused(open_model, lm_job, lm_folder, tmp_path):
    with pytest.raises(UserError, match=r"data\.window is 512, but the model takes 96"):
        open_model(*lm_job("llama"), "data.window=512")
    file = shutil.copytree(lm_folder("llama"), tmp_path / "m") / "config.json"
    quantized = {"quantization_config": {"quant_method": "gptq", "bits": 4}}
    file.write_text(json.dumps(json.loads(file.read_text()) | quantized))
    with pytest.raises(UserError, match="quantized already"):
        open_model(*lm_job("llama"), f"model.id={file.parent}")


def test_other_architectures_export_or_are_refused_by_name(run_job, open_model, lm_job, tmp_path):
    def job(family, **changes):
        folder = tiny_lm.save(tiny_lm.untrained(family, **changes), tmp_path / family)
        return (*lm_job("llama"), f"model.id={folder}", "algorithm=none", "benchmark.enabled=false")

    factors = {"short_factor": [1.0] * 8, "long_factor": [2.0] * 8}
    rope = {"rope_type": "longrope", "rope_theta": 1e4, **factors}
    phi = job("phi3", intermediate_size=32, rope_parameters=rope, max_position_embeddings=8192)
    assert run_job(*phi).metrics["export_max_rel_diff"] < 1e-4
    with pytest.raises(UnsupportedError, match="cannot export nemotron"):
        run_job(*job("nemotron", intermediate_size=32, num_key_value_heads=1))
    assert open_model(*job("mpt", max_seq_len=64)).eval_examples[0].length == 64
    with pytest.raises(UserError, match="embedding of 9 rows"):
        open_model(*job("gpt2", vocab_size=9))
