name: minilm
id: sentence-transformers/all-MiniLM-L6-v2
task: text_embedding
