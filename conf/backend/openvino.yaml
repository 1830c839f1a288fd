name: openvino
