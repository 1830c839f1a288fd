# @package _global_
# Our fastest BERT. Add data=sst2 or data.path=FOLDER.
defaults:
  - override /model: bert
  - override /algorithm: refit_distil_int8

algorithm:
  quantization:
    embedding_bits: 4

benchmark:
  sequence_length: 128
