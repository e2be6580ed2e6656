# From release 22 on, clang-tidy passes over the system's headers, which makes it several times as fast.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang-tools=22
  - clang=22
  - llvm-openmp
