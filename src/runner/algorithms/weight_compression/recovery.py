"""Tunes a language model's 4-bit layers towards its own float outputs, and never on the text's."""

import hashlib
import random
import statistics
from collections.abc import Callable, Sequence
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import torch
from torch.nn.utils import parametrize

from runner.algorithms.weight_compression import int4_layers
from runner.algorithms.weight_compression.settings import TOKENS_PER_STEP, WeightCompressionSettings
from runner.algorithms.weight_compression.tunable_weight import TunableWeight
from runner.core import hardware
from runner.core.errors import UnsupportedError
from runner.core.memory import free_unused_models, release_mapped_weights, reuse_freed_memory
from runner.data.batching import chunks
from runner.plugins import Compression
from runner.records.facts import Facts, RecoveryFacts

SEQUENCE_TOKENS = 256
HELD_OUT_SEQUENCES, HELD_OUT_SHARE = 8, 0.1
MOST_EPOCHS = 4
ADAPTER_RATE, GAIN_RATE, WARMUP_SHARE = 4e-3, 7e-4, 0.05
STEPS_BETWEEN_SAVES = 40
STATE_FILE = "state.pt"


class Recovery:
    def __init__(self, model: Any, settings: WeightCompressionSettings, job: Compression) -> None:
        """`model` is the IR before its weights are compressed."""
        self._settings, self._job, self._device = settings, job, torch.device(job.device)
        self._links = int4_layers.find_links(model, job.network())
        if not self._links:
            raise UnsupportedError(
                f"The linear layers of this {job.model_type} model cannot be matched with those "
                "of its IR, so they cannot be distilled. Say algorithm=int4_awq."
            )
        free_unused_models()

    def tune(self, model: Any) -> None:
        """Changes the compressed IR's codes and scales in place."""
        reporter = self._job.reporter
        free_unused_models()
        release_mapped_weights()
        reuse_freed_memory()
        self._attach(model)
        if not self._weights:
            return
        sequences = self._sequences()
        count = min(HELD_OUT_SEQUENCES, max(int(HELD_OUT_SHARE * len(sequences)), 1))
        held_out, batches = sequences[:count], self._batches(sequences[count:] or sequences)
        before = self._divergence_on(held_out)
        self._train(batches)
        after = self._divergence_on(held_out)
        reporter.facts(
            Facts(recovery=RecoveryFacts(steps=len(batches), before=before, after=after))
        )
        if after < before:
            int4_layers.write_layers(model, {n: one.folded() for n, one in self._weights.items()})
        else:
            reporter.warn(
                "Distillation did not lower the KL divergence on held-out training text, so the "
                "weights are delivered without it. Give more training text.",
                "recovery_failed",
            )

    def _attach(self, model: Any) -> None:
        torch.manual_seed(0)
        self._network, self._weights = self._job.network().requires_grad_(False), {}
        digest = hashlib.sha256()
        for path, rounded in int4_layers.read_layers(model).items():
            if link := self._links.get(path):
                layer, rank = self._network.get_submodule(path), self._settings.lora_rank
                weight = self._weights[path] = TunableWeight(layer.weight, rounded, link, rank)
                parametrize.register_parametrization(layer, "weight", weight, unsafe=True)
                digest.update(rounded.codes.numpy().tobytes() + rounded.scales.numpy().tobytes())
        self._network.to(self._device)
        self._start_digest, self._bf16 = (
            digest.hexdigest(),
            hardware.trains_faster_in_bf16(self._job.device),
        )

    def _sequences(self) -> list[list[int]]:
        """Joins the shuffled rows into sequences of one length, which need no padding."""
        rows = [
            ids[mask == 1].tolist()
            for batch in self._job.tuning().batches
            for ids, mask in zip(batch["input_ids"], batch["attention_mask"], strict=True)
        ]
        random.Random(0).shuffle(rows)
        tokens, predictor = list(chain(*rows)), self._job.task_model.predictor
        length = min(
            SEQUENCE_TOKENS, getattr(predictor, "token_limit", SEQUENCE_TOKENS), len(tokens)
        )
        return [tokens[end - length : end] for end in range(length, len(tokens) + 1, length)]

    def _batches(self, sequences: list[list[int]]) -> list[list[list[int]]]:
        size, generator = max(TOKENS_PER_STEP // len(sequences[0]), 1), random.Random(0)
        epochs = (generator.sample(sequences, len(sequences)) for _ in range(MOST_EPOCHS))
        drawn = list(chain(*epochs))[: size * self._settings.distillation_steps]
        batches = [drawn[start : start + size] for start in range(0, len(drawn), size)]
        if len(batches) < self._settings.distillation_steps:
            self._job.reporter.warn(
                f"The training text is enough for only {len(batches)} of the "
                f"{self._settings.distillation_steps} steps of distillation, in {MOST_EPOCHS} "
                "passes. Give more text to recover more.",
                "few_rows",
            )
        return batches

    def _train(self, batches: Sequence[list[list[int]]]) -> None:
        """Each stretch of steps is a cache entry, so an interrupted job resumes after the last."""
        weights = torch.nn.ModuleList(self._weights.values())
        gains = [weight.log_gain for weight in self._weights.values()]
        adapters = [
            p for one in self._weights.values() for p in one.quantizer.get_adapters().values()
        ]
        groups = [{"params": adapters, "peak": ADAPTER_RATE}, {"params": gains, "peak": GAIN_RATE}]
        optimizer = torch.optim.Adam(groups, eps=1e-12)

        def stretch(start: int, end: int) -> Callable[[Path], None]:
            def train(folder: Path) -> None:
                for number in range(start, end):
                    self._step(optimizer, batches, number)
                torch.save([weights.state_dict(), optimizer.state_dict()], folder / STATE_FILE)

            return train

        run = [self._start_digest, self._settings.lora_rank, self._device.type, batches]
        for start, end in pairwise([*range(0, len(batches), STEPS_BETWEEN_SAVES), len(batches)]):
            folder = self._job.stored("recovery", {"run": run, "end": end}, stretch(start, end))
            state = torch.load(folder / STATE_FILE, self._device, weights_only=True)
            weights.load_state_dict(state[0])
            optimizer.load_state_dict(state[1])

    def _step(self, optimizer: Any, batches: Sequence[list[list[int]]], number: int) -> None:
        self._job.reporter.progress("Distilling", number, len(batches))
        share = min((number + 1) / (WARMUP_SHARE * len(batches)), 1 - number / len(batches))
        for group in optimizer.param_groups:
            group["lr"] = group["peak"] * share
        loss = self._divergence(batches[number])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        self._job.reporter.step(number, {"distillation_loss": loss.item()})

    @torch.no_grad()
    def _divergence_on(self, sequences: Sequence[list[int]]) -> float:
        pairs = chunks(list(sequences), 2)
        return statistics.fmean(self._divergence(list(pair)).item() for pair in pairs)

    def _divergence(self, sequences: list[list[int]]) -> torch.Tensor:
        ids = torch.tensor(sequences, device=self._device)
        with torch.no_grad():
            teacher = self._log_chances(ids, is_float=True)
        student = self._log_chances(ids, is_float=False)
        return torch.nn.functional.kl_div(student, teacher, reduction="batchmean", log_target=True)

    def _log_chances(self, ids: torch.Tensor, *, is_float: bool) -> torch.Tensor:
        for weight in self._weights.values():
            weight.is_float = is_float
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._bf16):
            logits = self._network(input_ids=ids, use_cache=False).logits
        return torch.as_tensor(logits.flatten(0, 1).log_softmax(-1, dtype=torch.float32))
