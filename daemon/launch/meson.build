launch = declare_dependency(
  link_with: static_library(
    'launch',
    'assignment.cpp',
    'error_report.cpp',
    'group_options.cpp',
    'launcher.cpp',
    'machine.cpp',
    'named_cluster.cpp',
    'rendezvous.cpp',
    'role_supervisor.cpp',
    'shares.cpp',
    'signals.cpp',
    'slurm.cpp',
    dependencies: [report],
    kwargs: cold_layer,
  ),
  dependencies: report,
)
