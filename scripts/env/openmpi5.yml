# Debian 12 has version 4, and the tests run one binary under both.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - openmpi>=5
