# The tests ask this API server to accept the manifests of `trainerd k8s`.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - kubernetes-server
  - kubernetes-client
  - etcd
