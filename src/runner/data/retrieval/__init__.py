"""The documents, queries and judgements of embedders and rerankers."""
