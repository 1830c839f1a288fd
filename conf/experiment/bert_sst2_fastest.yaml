# @package _global_
# Our fastest model from BERT. Add data=sst2 or data.path=FOLDER.
defaults:
  - override /model: bert
  - override /algorithm: student_int8

algorithm:
  quantization:
    embedding_bits: 4

# The recipe and its running time were tuned on this fixed fine-tune.
finetune:
  epochs: 2
  learning_rate: 5.0e-5
  linear_probe: false
  holdout_fraction: 0

benchmark:
  sequence_length: 128
