# @package _global_
model:
  name: torchvision_resnet18
  id: torchvision/resnet18
  source: torchvision
  task: image_classification

finetune:
  eval_rows: 100
