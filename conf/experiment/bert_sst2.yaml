# @package _global_
# BERT with movement sparsity, distillation and int8. Add data=sst2 or data.path=FOLDER.
defaults:
  - override /model: bert
  - override /algorithm: [movement_sparsity, distillation, quantization]

benchmark:
  sequence_length: 128
