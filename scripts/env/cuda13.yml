# The GPU plug-in for CUDA 13 is built and run with these. `scripts/setup cuda13` installs them.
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
