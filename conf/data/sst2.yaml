id: stanfordnlp/sst2
text_column: sentence
label_column: label
