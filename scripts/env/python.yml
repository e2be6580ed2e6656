# The tests, the benchmark and the linters use these. trainerd itself needs no Python.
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
  - transformers
  - onnx
  - onnxscript
  - onnxruntime=*=*cpu
  - scikit-learn
  - pytest
  - pytest-xdist
  - ruff
  - mypy
