"""The small pretrained checkpoints from which `algorithm.student=auto` chooses."""

from runner.models.checkpoint import weight_files
from runner.plugins import Checkpoint

ENGLISH = "intfloat/e5-small-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
VISION = "facebook/dinov2-small"
# By the size of the vocabulary that each shares: BERT's uncased one, and XLM-RoBERTa's.
SAME_TOKENS = {30_522: ENGLISH, 250_002: MULTILINGUAL}
TEXT_WIDTH, VISION_BYTES = 384, 88e6  # of the students
SMALLEST_MULTILINGUAL_VOCABULARY = 100_000


def for_text(baseline: Checkpoint, english: str = ENGLISH) -> str | None:
    """Returns None unless the student would be at most half as wide as the baseline."""
    config = baseline.config
    if (config.get("hidden_size") or config.get("dim") or 0) < 2 * TEXT_WIDTH:
        return None
    is_multilingual = config.get("vocab_size", 0) >= SMALLEST_MULTILINGUAL_VOCABULARY
    return MULTILINGUAL if is_multilingual else english


def with_same_tokens(baseline: Checkpoint) -> str | None:
    return SAME_TOKENS.get(baseline.config.get("vocab_size", 0)) if for_text(baseline) else None


def for_images(baseline: Checkpoint) -> str | None:
    """Returns None unless the student would be at most a third of the baseline's size."""
    files = [baseline.state_dict] if baseline.state_dict else weight_files(baseline.weights_folder)
    return VISION if sum(file.stat().st_size for file in files) >= 3 * VISION_BYTES else None
