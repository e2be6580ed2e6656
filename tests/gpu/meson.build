cuda_major = cuda_builds.keys()[-1]
cuda = cuda_builds[cuda_major]

# It stands for the driver, the runtime, cuDNN, cuBLASLt, NCCL and nvJPEG, and holds the emulator.
double = shared_library(
  'gpu_double',
  'doubles/cublas.cpp',
  'doubles/cudnn_compute.cpp',
  'doubles/cudnn_graph.cpp',
  'doubles/driver.cpp',
  'doubles/machine.cpp',
  'doubles/memory.cpp',
  'doubles/nccl.cpp',
  'doubles/nvjpeg.cpp',
  'doubles/runtime.cpp',
  'emulator/emulator.cpp',
  include_directories: root,
  dependencies: [cuda['headers'], openmp, libjpeg],
  build_by_default: false,
)

# The product's host code and kernel source, on those.
emulated = declare_dependency(
  link_with: [
    static_library(
      'emulated',
      'emulator/kernels.cpp',
      nccl_source,
      cpp_args: '-fno-strict-aliasing',
      dependencies: cuda['host_code'],
      override_options: 'optimization=1',
      build_by_default: false,
    ),
    double,
  ],
  dependencies: cuda['host_code'],
)

emulated_plugin = shared_library(
  'trainerd-cuda' + cuda_major,
  plugin_source,
  dependencies: emulated,
  build_by_default: false,
)

gpu_unit = executable(
  'unit',
  'doubles_test.cpp',
  'kernels_test.cpp',
  'steps_test.cpp',
  'traffic_test.cpp',
  dependencies: [runner, daemon_parts, emulated],
  override_options: 'optimization=0',
  build_by_default: false,
)

real_cudnn = executable(
  'real_cudnn',
  'real_cudnn_test.cpp',
  dependencies: [runner, daemon_parts, cuda['host_code'], cuda['libraries']],
  override_options: 'optimization=0',
  build_by_default: false,
)

alias_target('gpu_tests', emulated_plugin, gpu_unit, real_cudnn)
