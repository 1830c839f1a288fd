id: stanfordnlp/imdb
subset: plain_text
text_column: text
label_column: label
