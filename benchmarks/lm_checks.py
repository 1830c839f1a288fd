"""Checks a language model's job against lm-eval's own command path and OpenVINO GenAI.

Usage: lm_checks.py JOB_FOLDER TASKS ROWS, where TASKS has arc_easy.jsonl and lambada_openai.jsonl,
and the job scored the first ROWS of each.
"""

import json
import sys
from pathlib import Path

import lm_eval
import openvino_genai
from lm_eval.tasks import TaskManager
from transformers import AutoTokenizer

from runner.runtime.openvino import EXACT, Runtime, properties, read_ir
from runner.tasks.text_generation.decoding import generate

PROMPTS = ("What is the capital of France?", "Write a line about rivers.", "Why is ice slippery?")
NEW_TOKENS = 32
TASKS = {
    "arc_easy": {
        "output_type": "multiple_choice",
        "doc_to_text": "{{query}}",
        "doc_to_choice": "{{choices}}",
        "doc_to_target": "gold",
    },
    "lambada_openai": {
        "output_type": "loglikelihood",
        "doc_to_text": "{{context}}",
        "doc_to_target": " {{continuation}}",
    },
}


def check_tasks(job: Path, data: Path, rows: int) -> None:
    tasks = [
        settings
        | {"task": name, "dataset_path": "json", "test_split": "test"}
        | {"dataset_kwargs": {"data_files": {"test": str(data / f"{name}.jsonl")}}}
        for name, settings in TASKS.items()
    ]
    model = {"pretrained": str(job / "model"), "device": "cpu"}
    options = {
        "limit": rows,
        "bootstrap_iters": 0,
        "task_manager": TaskManager(include_defaults=False),
    }
    theirs = lm_eval.simple_evaluate("openvino", model, tasks, **options)["results"]
    ours = json.loads((job / "result.json").read_bytes())["metrics"]
    for name, scores in theirs.items():
        for key, value in scores.items():
            metric, _, kept_by = key.partition(",")
            if kept_by and "stderr" not in metric:
                own = ours[f"task/{name}" if metric == "acc" else f"task/{name}/{metric}"]
                print(f"{name} {metric}: ours {own}, lm-eval's {value}")


def check_genai(folder: Path) -> None:
    tokenizer, engine = AutoTokenizer.from_pretrained(folder), Runtime(read_ir(folder), EXACT)
    pipeline = openvino_genai.LLMPipeline(folder, "CPU", **properties(EXACT))
    for prompt in PROMPTS:
        chat = [{"role": "user", "content": prompt}]
        inputs = dict(
            tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="np")
        )
        inputs["position_ids"] = inputs["attention_mask"].cumsum(1) - 1
        (tokens,) = generate(engine, inputs, NEW_TOKENS, {tokenizer.eos_token_id})
        theirs = str(pipeline.generate(prompt, max_new_tokens=NEW_TOKENS, do_sample=False))
        print(f"GenAI gives the same {len(tokens)} tokens: {theirs == tokenizer.decode(tokens)}")


if __name__ == "__main__":
    check_genai(Path(sys.argv[1], "model"))
    check_tasks(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
