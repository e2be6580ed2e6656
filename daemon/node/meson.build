node_messages = custom_target(input: 'node.proto', kwargs: protobuf_rule)

node = declare_dependency(
  link_with: static_library(
    'node',
    'gpus.cpp',
    'jobs.cpp',
    'peer_daemons.cpp',
    'program.cpp',
    'records.cpp',
    'relay.cpp',
    'serve.cpp',
    node_messages,
    dependencies: [train, protobuf],
    kwargs: cold_layer,
  ),
  dependencies: [train, protobuf],
  sources: node_messages[1],
)
