cluster = declare_dependency(
  link_with: static_library(
    'cluster',
    'kubernetes.cpp',
    'needs.cpp',
    'node_link.cpp',
    'resize.cpp',
    'slurm.cpp',
    'slurm_partition.cpp',
    'status.cpp',
    'submit.cpp',
    'tunnel.cpp',
    'watch.cpp',
    dependencies: [node, yaml, json],
    kwargs: cold_layer,
  ),
  dependencies: node,
)
