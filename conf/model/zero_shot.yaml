name: zero_shot
id: facebook/bart-large-mnli
task: zero_shot_classification
