# Another MPI's launcher, for the tests.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - mpich
