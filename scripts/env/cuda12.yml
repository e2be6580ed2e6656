# The GPU plug-in for CUDA 12 is built and run with these. `scripts/setup cuda12` installs them.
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
  - cudnn>=9.8,<9.11  # Later versions drop Pascal and Volta.
  - libnvjpeg-dev
  - nccl
