# The oracle, the peer and the Python linters. trainerd itself needs no Python.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch-cpu
  - torchvision=*=cpu*
  - safetensors
  - tensorboard
  - timm
  - onnx
  - onnxruntime=*=*cpu
  - pytest
  - ruff
  - mypy
