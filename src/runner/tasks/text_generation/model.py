"""A causal language model in a job. It is never trained."""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from runner.checkpoints.pretrained import naming_faults_in
from runner.plugins import Example, TaskModel
from runner.tasks.text_generation.predictor import Generator
from runner.tasks.text_generation.resources import check_resources

if TYPE_CHECKING:
    from runner.job import Job
    from runner.tasks.text_generation.task import TextGeneration


class LanguageModel(TaskModel):
    """All of a job's language models have one vocabulary, so the task holds their rows."""

    task: "TextGeneration"
    predictor: Generator
    texts_per_row = 1

    @property
    def train_examples(self) -> Sequence[Example]:
        return self.task.calibration_rows

    @property
    def eval_examples(self) -> Sequence[Example]:
        return self.task.windows

    def preflight(self, job: "Job") -> None:
        check_resources(job, self._parameter_count())

    def _parameter_count(self) -> int:
        """Loads no weights, so that a job which cannot fit is refused early."""
        import torch
        import transformers

        config = copy.deepcopy(self.predictor.model_config)
        with torch.device("meta"), naming_faults_in(self.checkpoint, "config"):
            network = transformers.AutoModelForCausalLM.from_config(
                config, trust_remote_code=self.checkpoint.trust_remote_code
            )
        return int(network.num_parameters())

    def load_network(self) -> Any:
        from runner.checkpoints.weights import load_weights

        return load_weights(self.checkpoint, "AutoModelForCausalLM", self.predictor.model_config)
