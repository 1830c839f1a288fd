name: reranker
id: cross-encoder/ms-marco-MiniLM-L6-v2
task: reranking
