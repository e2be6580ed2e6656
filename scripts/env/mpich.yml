# The tests also start trainerd with MPICH's launcher.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - mpich
