name: ner
id: dslim/bert-base-NER
task: token_classification
