comm_messages = custom_target(
  input: 'ps/ps.proto',
  output: ['ps.pb.cc', 'ps.pb.h'],
  command: [
    protoc,
    '--proto_path=' + meson.current_source_dir() / 'ps',
    '--cpp_out=@OUTDIR@',
    'ps.proto',
  ],
)
compiler.has_header('asio/version.hpp', required: true)

comm = declare_dependency(
  link_with: static_library(
    'comm',
    'agree.cpp',
    'lone_exchange.cpp',
    'mpi_exchange.cpp',
    'open_mpi.cpp',
    'reducer.cpp',
    'ps/meeting.cpp',
    'ps/parts.cpp',
    'ps/ps_exchange.cpp',
    'ps/server.cpp',
    'rpc/address.cpp',
    'rpc/frame.cpp',
    'rpc/line.cpp',
    'rpc/local_channel.cpp',
    'rpc/network.cpp',
    'rpc/tls.cpp',
    'rpc/token.cpp',
    comm_messages,
    # Asio 1.22 does not know that clang 14 has coroutines.
    cpp_args: ['-DASIO_HAS_CO_AWAIT', '-DASIO_HAS_STD_COROUTINE'],
    dependencies: [base, protobuf, dependency('dl'), dependency('openssl', include_type: 'system')],
    override_options: unoptimized,
  ),
  dependencies: base,
)
