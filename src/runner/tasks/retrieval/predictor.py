"""What the predictors of embedders and rerankers share."""

from abc import abstractmethod
from collections.abc import Iterable

from runner.checkpoints import sentence_folder
from runner.data.retrieval.passages import cut_into_passages
from runner.plugins import Checkpoint
from runner.runtime.predictor import PredictorOptions
from runner.runtime.text_predictor import TextPredictor
from runner.tasks.retrieval.chat_input import ChatInput, takes_messages


class RetrievalPredictor(TextPredictor):
    """Prepares texts as sentence-transformers does."""

    timed_batch_size = 32  # sentence-transformers' default

    def __init__(self, checkpoint: Checkpoint, options: PredictorOptions) -> None:
        settings = self.encoder_settings = sentence_folder.encoder_settings(checkpoint.folder)
        is_chat = takes_messages(settings)
        super().__init__(
            checkpoint, options, settings.get("max_seq_length"), uses_chat_template=is_chat
        )
        self._chat = ChatInput(self.tokenizer, settings) if is_chat else None
        self._in_its_case = str.lower if settings.get("do_lower_case") else str

    @abstractmethod
    def reserved_tokens(self) -> int:
        """Returns the tokens that a row needs besides its document."""

    def passages(self, text: str) -> Iterable[str]:
        """Cuts a long document into parts that the model takes whole."""
        return cut_into_passages(text, self.tokenizer, self.reserved_tokens())
