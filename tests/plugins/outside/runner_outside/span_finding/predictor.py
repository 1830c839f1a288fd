"""Finds the phrase in a text."""

from runner.runtime.text_predictor import TextPredictor


class SpanFinder(TextPredictor):
    """Its logits are [row, token, (start, end)]."""

    export_task = "question-answering"
    output_names = ("start_logits", "end_logits")
    columns = ("first", "last")

    def decode(self, logits):
        # Each word is one token, and the class token comes first.
        return [{"first": first - 1, "last": last - 1} for first, last in logits.argmax(1).tolist()]
