# @package _global_
model:
  name: resnet50
  id: timm/resnet50.a1_in1k
  source: timm
  task: image_classification

finetune:
  eval_rows: 100
