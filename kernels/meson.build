highway = dependency('libhwy', include_type: 'system')
onednn = compiler.find_library('dnnl', has_headers: 'dnnl.hpp')

checks = static_library(
  'checks',
  'check/device_suite.cpp',
  'check/op_runner.cpp',
  'check/op_suite.cpp',
  'op.cpp',
  dependencies: base,
  kwargs: warm_code,
)

simd = static_library(
  'simd',
  'cpu/simd.cpp',
  dependencies: [base, highway, onednn],
  kwargs: vector_code,
)

kernels = declare_dependency(
  link_with: static_library(
    'kernels',
    'host_backend.cpp',
    'low_rank.cpp',
    'cpu/attention.cpp',
    'cpu/backend.cpp',
    'cpu/batch_norm.cpp',
    'cpu/block_norm.cpp',
    'cpu/blocked.cpp',
    'cpu/broadcast.cpp',
    'cpu/conv/conv.cpp',
    'cpu/conv/depthwise.cpp',
    'cpu/conv/depthwise_planes.cpp',
    'cpu/conv/filters.cpp',
    'cpu/conv/first_layer.cpp',
    'cpu/conv/onednn.cpp',
    'cpu/conv/pixel_tiles.cpp',
    'cpu/conv/pointwise.cpp',
    'cpu/conv/pointwise_backward.cpp',
    'cpu/conv/tiles.cpp',
    'cpu/conv/weight_panels.cpp',
    'cpu/conv/winograd.cpp',
    'cpu/copies.cpp',
    'cpu/decorator.cpp',
    'cpu/dense.cpp',
    'cpu/elementwise.cpp',
    'cpu/epilogue.cpp',
    'cpu/factors.cpp',
    'cpu/layer_norm.cpp',
    'cpu/loss.cpp',
    'cpu/matrix_product.cpp',
    'cpu/pool.cpp',
    'cpu/resize.cpp',
    'reference/backend.cpp',
    'reference/copies.cpp',
    'reference/elementwise.cpp',
    'reference/losses.cpp',
    'reference/norms.cpp',
    'reference/pools.cpp',
    'reference/products.cpp',
    link_with: [checks, simd],
    dependencies: [base, highway, onednn],
    kwargs: arithmetic_code,
  ),
  dependencies: base,
)

subdir('cuda')
