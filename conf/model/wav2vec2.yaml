# @package _global_
model:
  name: wav2vec2
  id: facebook/wav2vec2-base-960h
  task: audio_classification
  sparsity: 0.5

finetune:
  epochs: 4
  batch_size: 16
  learning_rate: 1.0e-4

train:
  epochs: 4
  batch_size: 16
  learning_rate: 6.0e-5
