base = declare_dependency(
  link_with: static_library(
    'base',
    'checksum.cpp',
    'child.cpp',
    'crew.cpp',
    'encoding.cpp',
    'file.cpp',
    'host.cpp',
    'json.cpp',
    'log.cpp',
    'memory.cpp',
    'progress.cpp',
    'resource_limits.cpp',
    'text.cpp',
    implicit_include_directories: false,  # Or error.h and memory.h would hide the C library's.
    include_directories: root,
    dependencies: [
      fmt,
      json,
      dependency('hwloc', include_type: 'system'),
      dependency('iconv'),
      dependency('libisal', include_type: 'system'),
      dependency('spdlog', include_type: 'system'),
    ],
  ),
  include_directories: root,
  dependencies: [fmt, openmp, threads],
)
