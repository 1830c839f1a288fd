name: torchvision_resnet18
id: torchvision/resnet18
source: torchvision
task: image_classification
