catch = dependency('catch2', include_type: 'system')
runner = declare_dependency(
  link_with: static_library(
    'runner',
    'support/main.cpp',
    dependencies: catch,
    override_options: 'optimization=0',
    build_by_default: false,
  ),
  dependencies: catch,
)

# Apart, since ThreadSanitizer runs these too.
executable(
  'comm_unit',
  'comm/group_test.cpp',
  'comm/ps_test.cpp',
  'comm/rpc_test.cpp',
  dependencies: [runner, comm],
  override_options: 'optimization=0',
  build_by_default: false,
)

executable(
  'unit',
  'base/base_test.cpp',
  'daemon/balancer_test.cpp',
  'daemon/flags_test.cpp',
  'daemon/folder_test.cpp',
  'daemon/formats_test.cpp',
  'daemon/launch_test.cpp',
  'daemon/shares_test.cpp',
  'daemon/step_sum_test.cpp',
  'data/classes_test.cpp',
  'data/idx_test.cpp',
  'data/loader_test.cpp',
  'data/order_test.cpp',
  'kernels/conv_test.cpp',
  'kernels/flat_test.cpp',
  'kernels/op_suite_test.cpp',
  'models/plan_test.cpp',
  'models/schedule_test.cpp',
  cpp_args: '-DTRAINERD_SAMPLES="@0@"'.format(meson.current_source_dir() / 'samples'),
  dependencies: [runner, daemon_parts, highway, zlib],
  override_options: 'optimization=0',  # Compiling takes longer than running.
  build_by_default: false,
)

executable(
  'exchange',
  'comm/exchange_test.cpp',
  dependencies: [runner, daemon_parts],
  override_options: 'optimization=0',
  build_by_default: false,
)

make_cpu_backend = '_ZN8trainerd16make_cpu_backendERKNS_10CpuOptionsE'
executable(
  'faulty_trainerd',
  'end_to_end/planted_fault.cpp',
  objects: trainerd.extract_all_objects(recursive: false),
  cpp_args: '-DWRAPPED="@0@"'.format(make_cpu_backend),
  link_args: '-Wl,--wrap=' + make_cpu_backend,
  dependencies: daemon,
  build_by_default: false,
)

shared_library(
  'faulty_storage',
  'end_to_end/faulty_storage.cpp',
  dependencies: dependency('dl'),
  build_by_default: false,
)

subdir('simulator')

if cuda_builds.keys().length() > 0
  subdir('gpu')
endif
