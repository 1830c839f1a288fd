name: bert
id: google-bert/bert-base-uncased
task: text_classification
