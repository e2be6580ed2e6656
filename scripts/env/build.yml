# The toolchain for users without root. scripts/setup creates it.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx=14
  - sysroot_linux-64=2.28  # So that a build also runs on a cluster's older nodes.
  - meson
  - ninja
  - pkg-config
  - binutils
  - patchelf
  - xz
  - openmpi>=5
  - onednn=*=omp*
  - libhwy
  - libhwloc
  - libxml2-devel  # hwloc.pc asks for it.
  - libprotobuf
  - isa-l
  - zlib
  - cli11
  - spdlog>=1.14
  - fmt
  - nlohmann_json
  - catch2
