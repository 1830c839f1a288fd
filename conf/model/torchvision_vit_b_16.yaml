name: torchvision_vit_b_16
id: torchvision/vit_b_16
source: torchvision
task: image_classification
