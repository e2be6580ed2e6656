highway = dependency('libhwy', include_type: 'system')

kernels = declare_dependency(
  link_with: static_library(
    'kernels',
    'fixed_point.cpp',
    'host_backend.cpp',
    'op.cpp',
    'check/device_suite.cpp',
    'check/op_runner.cpp',
    'check/op_suite.cpp',
    'cpu/backend.cpp',
    'cpu/batch_norm.cpp',
    'cpu/blocked.cpp',
    'cpu/conv.cpp',
    'cpu/conv_descriptor.cpp',
    'cpu/conv_pass.cpp',
    'cpu/dense.cpp',
    'cpu/elementwise.cpp',
    'cpu/loss.cpp',
    'cpu/pool.cpp',
    'cpu/simd.cpp',
    'reference/backend.cpp',
    'reference/batch_norm.cpp',
    'reference/elementwise.cpp',
    'reference/loss.cpp',
    'reference/windows.cpp',
    dependencies: [base, highway, compiler.find_library('dnnl', has_headers: 'dnnl.hpp')],
  ),
  dependencies: base,
)

subdir('cuda')
