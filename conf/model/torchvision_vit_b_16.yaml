# @package _global_
model:
  name: torchvision_vit_b_16
  id: torchvision/vit_b_16
  source: torchvision
  task: image_classification

# An image is some 200 tokens, so batches are small and fewer rows are scored after each epoch.
finetune:
  batch_size: 8
  eval_rows: 100

train:
  epochs: 3
  batch_size: 8
  learning_rate: 3.0e-5
  eval_rows: 100
