name: reader
id: distilbert/distilbert-base-cased-distilled-squad
task: question_answering
