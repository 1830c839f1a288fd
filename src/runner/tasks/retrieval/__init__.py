"""What embedders and rerankers share: a corpus, queries and rankings."""
