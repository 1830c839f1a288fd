# @package _global_
model:
  name: torchvision_mobilenet_v3_small
  id: torchvision/mobilenet_v3_small
  source: torchvision
  task: image_classification

finetune:
  eval_rows: 100
