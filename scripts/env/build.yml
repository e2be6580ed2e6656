# The toolchain for users without root. scripts/setup creates it.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx=14
  - meson
  - ninja
  - pkg-config
  - openmpi
  - onednn=*=omp*
  - libhwy
  - libhwloc
  - libprotobuf
  - isa-l
  - zlib
  - cli11
  - spdlog
  - fmt
  - nlohmann_json
  - catch2
