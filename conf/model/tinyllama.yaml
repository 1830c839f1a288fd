name: tinyllama
id: TinyLlama/TinyLlama-1.1B-Chat-v1.0
task: text_generation
