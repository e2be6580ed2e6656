# What the GPU plug-in for CUDA 12 is built and run with. `scripts/setup cuda12` creates it.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cuda-version=12.9
  - cuda-nvcc-impl
  - cuda-cudart-dev
  - cuda-cudart-static
  - cuda-nvrtc
  - libcublas-dev
  - cudnn>=9.8,<9.11  # The last for Pascal and Volta.
  - libnvjpeg-dev
  - nccl
