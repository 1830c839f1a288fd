# @package _global_
model:
  name: resnet50
  id: timm/resnet50.a1_in1k
  source: timm
  task: image_classification

# A convolutional network's new head learns next to nothing at a transformer's rate.
finetune:
  epochs: 5
  batch_size: 16
  learning_rate: 1.0e-3
  eval_rows: 100
