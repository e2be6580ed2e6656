simulator = executable(
  'simulator',
  'cluster.cpp',
  'faults.cpp',
  'history.cpp',
  'main.cpp',
  'network.cpp',
  'process.cpp',
  'scaling.cpp',
  'trainer.cpp',
  comm_messages[1],
  dependencies: [comm, protobuf],
  override_options: 'optimization=1',
  build_by_default: false,
)
alias_target('simulators', simulator)
