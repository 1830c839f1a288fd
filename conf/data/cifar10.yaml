id: uoft-cs/cifar10
subset: plain_text
label_column: label
