# @package _global_
model:
  name: resnet18
  id: timm/resnet18.a1_in1k
  source: timm
  task: image_classification

finetune:
  eval_rows: 100
