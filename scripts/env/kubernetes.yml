# An API server, which the tests ask to accept the manifests.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - kubernetes-server
  - kubernetes-client
  - etcd
