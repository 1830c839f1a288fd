name: distilbert
id: distilbert/distilbert-base-uncased-finetuned-sst-2-english
task: text_classification
