data = declare_dependency(
  link_with: static_library(
    'data',
    'idx.cpp',
    'idx_file.cpp',
    'idx_search.cpp',
    'loader.cpp',
    'order.cpp',
    'synthetic.cpp',
    dependencies: [base, zlib],
  ),
  dependencies: base,
)
