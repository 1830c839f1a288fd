"""The usual names of columns, by which a header is told from a row."""

LABEL_NAMES = ("label", "labels", "class", "target", "sentiment", "polarity", "category")
SCORE_NAMES = ("score", "rating", "similarity", "similarity_score", "relatedness_score", "stars")
TEXT_NAMES = ("sentence", "text", "review", "content", "comment", "comment_text")
PAIR_NAMES = (
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("text", "text_pair"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("#1 string", "#2 string"),
)
# GLUE's own files, whose label columns have names that mean other things elsewhere.
LABELS_OF_PAIRS = {"#1 string": "quality", "question1": "is_duplicate"}
ID_NAMES = ("id", "idx", "index", "unnamed: 0", "__index_level_0__", "#1 id", "#2 id")
CHAT_NAMES = ("messages", "conversations", "conversation")
PROMPT_NAMES = ("prompt", "prompts", "instruction", "question", "questions", "input")
REPLY_NAMES = ("completion", "response", "answer", "answers", "output")

USUAL_NAMES = frozenset(SCORE_NAMES).union(
    LABEL_NAMES, TEXT_NAMES, *PAIR_NAMES, ID_NAMES, CHAT_NAMES, PROMPT_NAMES, REPLY_NAMES
)
