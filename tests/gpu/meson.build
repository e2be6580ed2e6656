cuda_major = cuda_builds.keys()[-1]
cuda = cuda_builds[cuda_major]

# This library stands in for the driver, the runtime, cuDNN, cuBLASLt, NCCL and nvJPEG.
# It also holds the kernel emulator.
double = shared_library(
  'gpu_double',
  'doubles/cublas.cpp',
  'doubles/cudnn_compute.cpp',
  'doubles/cudnn_graph.cpp',
  'doubles/cudnn_patterns.cpp',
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

# A call to the C library for each fmaf would take most of the emulator's time.
emulator_args = ['-fno-strict-aliasing', '-ftree-vectorize', '-ffp-contract=off']
if compiler.get_define('__FMA__', args: '-march=native') != ''
  emulator_args += '-mfma'
endif

# This links the product's host code and kernel source against the doubles.
emulated = declare_dependency(
  link_with: [
    static_library(
      'emulated',
      'emulator/kernels.cpp',
      nccl_source,
      cpp_args: emulator_args,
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
  'candidates_test.cpp',
  'doubles_test.cpp',
  'kernels_test.cpp',
  'math_doubles_test.cpp',
  'random_shapes_test.cpp',
  'rounding_reference.cpp',
  'small_models.cpp',
  'step_traffic.cpp',
  'steps_test.cpp',
  'traffic_test.cpp',
  dependencies: [runner, daemon, emulated],
  kwargs: test_code,
)

gpu_plan = executable(
  'gpu_plan',
  'gpu_plan.cpp',
  'step_traffic.cpp',
  dependencies: [daemon, emulated],
  kwargs: test_code,
)

loading_driver = shared_library(
  'loading_driver',
  'doubles/loading_driver.cpp',
  build_by_default: false,
)

real_cudnn = executable(
  'real_cudnn',
  'real_cudnn_test.cpp',
  dependencies: [runner, daemon, cuda['host_code'], cuda['libraries']],
  kwargs: test_code,
)

unit_programs += {'gpu': gpu_unit}
end_to_end_helpers += [emulated_plugin, gpu_unit, gpu_plan, loading_driver, real_cudnn]
