name: distilgpt2
id: distilbert/distilgpt2
task: text_generation
