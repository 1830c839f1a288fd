"""The small pretrained checkpoints from which `algorithm.student=auto` chooses."""

from runner.checkpoints.finding import weight_files
from runner.checkpoints.source_card import read_header
from runner.core.errors import UserError
from runner.plugins import Checkpoint

ENGLISH = "intfloat/e5-small-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
RERANKERS = {ENGLISH: RERANKER, MULTILINGUAL: "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"}
SHALLOW = {ENGLISH: "sentence-transformers/all-MiniLM-L6-v2"}  # with the same tokens
VISION = "facebook/dinov2-small"
# By the size of the vocabulary that each shares: BERT's uncased one, and XLM-RoBERTa's.
SAME_TOKENS = {30_522: ENGLISH, 250_002: MULTILINGUAL}
TEXT_WIDTH, VISION_BYTES = 384, 88e6  # of the students
SMALLEST_MULTILINGUAL_VOCABULARY = 100_000
ENGLISH_CODES = {"en", "eng", "english", "English"}
ENGLISH_VOCABULARIES = (28_996, 30_522, 50_265)  # BERT's cased and uncased ones, and RoBERTa's
# Common in English text of any field, and seldom borrowed by other languages.
ENGLISH_WORDS = (
    *("although", "because", "between", "during", "either", "enough", "following", "further"),
    *("however", "included", "itself", "neither", "provided", "rather", "received", "several"),
    *("therefore", "though", "throughout", "whether"),
)
WHOLE_SHARE = 0.9


def for_text(baseline: Checkpoint) -> str | None:
    """Returns None unless the student would be at most half as wide as the baseline."""
    config = baseline.config
    if (config.get("hidden_size") or config.get("dim") or 0) < 2 * TEXT_WIDTH:
        return None
    return in_its_language(baseline)


def in_its_language(baseline: Checkpoint) -> str:
    return ENGLISH if _is_for_english_alone(baseline) else MULTILINGUAL


def with_same_tokens(baseline: Checkpoint) -> str | None:
    student = for_text(baseline)
    return student if student == SAME_TOKENS.get(baseline.config.get("vocab_size", 0)) else None


def takes_segments(checkpoint: Checkpoint) -> bool:
    """Whether it is told which text of a pair each token is from."""
    return bool(checkpoint.config.get("type_vocab_size", 0) > 1)


def _is_for_english_alone(baseline: Checkpoint) -> bool:
    """A tokenizer keeps the common words of its own language whole, and splits those of others."""
    from runner.checkpoints.tokenizers import load_tokenizer

    size = baseline.config.get("vocab_size", 0)
    languages = read_header(baseline).get("language") or []
    languages = languages if isinstance(languages, list) else [languages]
    if size >= SMALLEST_MULTILINGUAL_VOCABULARY or not set(map(str, languages)) <= ENGLISH_CODES:
        return False
    try:
        tokenizer = load_tokenizer(baseline)
    except UserError:  # the job says so itself, when it needs the tokenizer
        return size in ENGLISH_VOCABULARIES
    pieces = (tokenizer.tokenize(f" {word}") for word in ENGLISH_WORDS)
    whole = sum(len(tokens) == 1 and tokens != [tokenizer.unk_token] for tokens in pieces)
    return whole >= WHOLE_SHARE * len(ENGLISH_WORDS)


def for_images(baseline: Checkpoint) -> str | None:
    """Returns None unless the student would be at most a third of the baseline's size."""
    files = [baseline.state_dict] if baseline.state_dict else weight_files(baseline.weights_folder)
    return VISION if sum(file.stat().st_size for file in files) >= 3 * VISION_BYTES else None
