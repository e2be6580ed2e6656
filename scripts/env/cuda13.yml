# What the GPU plug-in for CUDA 13 is built and run with. `scripts/setup cuda13` creates it.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cuda-version=13.0
  - cuda-nvcc-impl
  - cuda-cudart-dev
  - cuda-cudart-static
  - cuda-nvrtc
  - libcublas-dev
  - cudnn=9
  - libnvjpeg-dev
  - nccl
