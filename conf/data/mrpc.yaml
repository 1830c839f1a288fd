id: nyu-mll/glue
subset: mrpc
text_column: sentence1
text_pair_column: sentence2
label_column: label
