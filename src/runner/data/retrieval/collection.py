"""What every source of search data is read into."""

from dataclasses import dataclass, field

from runner.data.text import identity


@dataclass(frozen=True, slots=True)
class Document:
    text: str  # as it is embedded, so with its title
    title: str = ""
    id: str = ""

    @classmethod
    def of(cls, title: str, body: str, id: str = "") -> "Document":
        return cls(f"{title} {body}".strip(), title, id)

    def has_text(self, text: str) -> bool:
        """Whether this is the document's text, with its title or without."""
        own = (self.text, self.text.removeprefix(self.title))
        return identity((text,)) in (identity((one,)) for one in own)


@dataclass(frozen=True, slots=True)
class Query:
    text: str
    # Each judged document's relevance, by its index. One that the corpus lacks has one below -1.
    gains: dict[int, float] = field(default_factory=dict)
    candidates: list[int] = field(default_factory=list)  # the documents that came with it
    own_document: int | None = None  # the query itself in the corpus, which is no hit


@dataclass(frozen=True, slots=True)
class ScoredPair:
    first: str
    second: str
    score: float


@dataclass
class Collection:
    name: str
    documents: list[Document]
    queries: list[Query] = field(default_factory=list)  # to evaluate on
    training_queries: list[Query] = field(default_factory=list)
    lists_candidates: bool = False  # the queries' own candidates are the ones to rerank
    searched: int | None = None  # how many of the first documents are searched. None: all
    held_out: int = 0  # where there are no queries, how many of the first documents are scored
    pairs: list[ScoredPair] = field(default_factory=list)  # to evaluate on

    @property
    def is_judged(self) -> bool:
        return bool(self.pairs) or any(query.gains for query in self.queries)

    def evaluation_identities(self) -> set[int]:
        """Identifies the texts that must never be trained or calibrated on."""
        texts = [query.text for query in self.queries]
        texts += [document.text for document in self.documents[: self.held_out]]
        texts += [text for pair in self.pairs for text in (pair.first, pair.second)]
        return {identity((text,)) for text in texts}
