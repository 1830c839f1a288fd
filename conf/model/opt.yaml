name: opt
id: facebook/opt-125m
task: text_generation
