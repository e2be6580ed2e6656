comm = declare_dependency(
  link_with: static_library(
    'comm',
    'agree.cpp',
    'lone_exchange.cpp',
    'mpi_exchange.cpp',
    'open_mpi.cpp',
    'reducer.cpp',
    dependencies: [base, dependency('dl')],
  ),
  dependencies: base,
)
