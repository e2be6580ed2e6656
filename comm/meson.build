comm_messages = custom_target(input: 'ps/ps.proto', kwargs: protobuf_rule)
compiler.has_header('asio/version.hpp', required: true)
# Asio 1.22 does not know that clang 14 has coroutines.
asio = declare_dependency(compile_args: ['-DASIO_HAS_CO_AWAIT', '-DASIO_HAS_STD_COROUTINE'])
openssl = dependency('openssl', include_type: 'system')

messaging = static_library(
  'messaging',
  'activity.cpp',
  'membership/connection_pool.cpp',
  'membership/coordinator.cpp',
  'membership/group_exchange.cpp',
  'membership/hello.cpp',
  'membership/join_requests.cpp',
  'membership/membership.cpp',
  'membership/participant.cpp',
  'membership/roster.cpp',
  'membership/runtime.cpp',
  'membership/state_sync.cpp',
  'mpi/heartbeats.cpp',
  'mpi/open_mpi.cpp',
  'rpc/address.cpp',
  'rpc/blocking_channel.cpp',
  'rpc/connect.cpp',
  'rpc/local_channel.cpp',
  'rpc/network.cpp',
  'rpc/tls.cpp',
  'rpc/token.cpp',
  comm_messages,
  dependencies: [base, protobuf, asio, openssl, dependency('dl')],
  kwargs: warm_code,
)

comm = declare_dependency(
  link_with: static_library(
    'comm',
    'collectives.cpp',
    'single_worker_exchange.cpp',
    'mpi/exchange.cpp',
    'mpi/steps.cpp',
    'reducer.cpp',
    'ps/client.cpp',
    'ps/parts.cpp',
    'ps/server.cpp',
    comm_messages[1],
    link_with: messaging,
    dependencies: [base, protobuf, asio],
    kwargs: hot_code,
  ),
  dependencies: base,
)
