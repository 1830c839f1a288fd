# @package _global_
# BERT with movement sparsity, distillation and int8. Add data=sst2 or data.path=FOLDER.
defaults:
  - override /model: bert
  - override /algorithm: [movement_sparsity, distillation, quantization]

algorithm:
  movement_sparsity:
    target_sparsity: 0.83

# The recipe and its running time were tuned on this fixed fine-tune.
finetune:
  epochs: 2
  learning_rate: 5.0e-5
  linear_probe: false
  holdout_fraction: 0

benchmark:
  sequence_length: 128
