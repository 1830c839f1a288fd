"""A task, a backend and an algorithm that use only the interfaces of commit 9f53ffa."""

import csv
import shutil

import numpy as np

from runner.plugins import Algorithm, Backend, Example, Task

CLASSES = ["negative", "positive"]
IR_FILE = "openvino_model.xml"


class Reviews(Task):
    export_task = "text-classification"

    @classmethod
    def recognises(cls, checkpoint):
        return False

    def __init__(self, config, checkpoint, reporter):
        from transformers import AutoTokenizer

        self.folder, self.reporter = checkpoint.folder, reporter
        self.tokenizer = AutoTokenizer.from_pretrained(self.folder)
        self.labels, self.needs_new_head = CLASSES, True
        self.train_examples, self.eval_examples = (
            list(self.read(config.data.path / f"{split}.csv")) for split in ("train", "validation")
        )

    def read(self, file):
        with file.open() as rows:
            for row in csv.DictReader(rows):
                features = dict(self.tokenizer(row["text"]))
                yield Example(features, len(features["input_ids"]), CLASSES.index(row["label"]))

    def load_network(self):
        from transformers import AutoModelForSequenceClassification

        return AutoModelForSequenceClassification.from_pretrained(self.folder).eval()

    def save_preprocessor(self, folder):
        self.tokenizer.save_pretrained(folder)

    def collate(self, examples):
        return dict(self.tokenizer.pad([row.features for row in examples], return_tensors="np"))

    def synthetic_inputs(self, batch_size, length, *, padded):
        texts = ["a good " * ((length - 2) // 2 - row % 2 * padded) for row in range(batch_size)]
        return dict(self.tokenizer(texts, padding=True, return_tensors="np"))

    def hidden_lengths(self, examples):
        return [row.length for row in examples]

    def loss(self, logits, labels):
        from torch.nn.functional import cross_entropy

        return cross_entropy(logits, labels)

    def score(self, logits, baseline_logits):
        labels = np.array([row.label for row in self.eval_examples])
        found, expected = logits.argmax(1), baseline_logits.argmax(1)
        after, before = (float(np.mean(one == labels)) for one in (found, expected))
        self.reporter.warn("A warning with no code.")
        drops = dict.fromkeys(
            ["accuracy_drop", "accuracy_drop_low", "accuracy_drop_high"], before - after
        )
        counts = {"agreement": float(np.mean(found == expected)), "eval_samples": len(labels)}
        return {"accuracy": after, "baseline_accuracy": before} | drops | counts


class PlainIR(Backend):
    def convert(self, network, folder):
        from optimum.exporters.openvino import export_from_model

        export_from_model(network, folder, task=self.conversion.export_task)

    def load(self, folder):
        import openvino

        return openvino.Core().read_model(folder / IR_FILE)

    def save(self, model, folder):
        import openvino

        openvino.save_model(model, folder / IR_FILE, compress_to_fp16=False)

    def adapt_inputs(self, model, inputs):
        return {port.any_name: inputs[port.any_name] for port in model.inputs}

    def logits(self, model, batches):
        import openvino

        compiled = openvino.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        return [compiled(self.adapt_inputs(model, inputs))[0] for inputs in batches]

    def nodes(self, model):
        return []

    def copy(self, model):
        return model.clone()

    def export(self, saved, folder):
        for file in saved.glob("openvino_model.*"):
            shutil.copyfile(file, folder / file.name)


class LateQuantizers(Algorithm):
    """Uses each name that has been renamed since, and reports what it was called with."""

    trains = True

    def settle(self, config, task):
        super().settle(config, task)
        self.calls = {"settled": 1}

    def lower(self, ir):
        self.calls["lowered"] = 1
        return super().lower(ir)

    def measure(self, measurement):
        return self.calls

    def hooks(self):
        from runner.training.hooks import Hooks

        class Delay(Hooks):
            def start(self, training):
                training.settled_step = max(training.settled_step, training.total_steps - 2)

        return Delay()
