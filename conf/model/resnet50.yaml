name: resnet50
id: timm/resnet50.a1_in1k
source: timm
task: image_classification
