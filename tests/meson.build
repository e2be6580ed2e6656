catch = dependency('catch2', include_type: 'system')
runner = declare_dependency(
  link_with: static_library(
    'runner',
    'support/main.cpp',
    dependencies: [catch, base],
    kwargs: test_code,
  ),
  dependencies: catch,
)

# The path is in a header, not in a flag, so that ccache can share the other tests between checkouts.
samples = configuration_data()
samples.set_quoted('TRAINERD_SAMPLES', meson.current_source_dir() / 'samples')
configure_file(output: 'samples_folder.h', configuration: samples)

# These are a program of their own, because they also run under ThreadSanitizer.
comm_unit = executable(
  'comm_unit',
  'comm/group_test.cpp',
  'comm/ps_test.cpp',
  'comm/rpc_test.cpp',
  dependencies: [runner, comm],
  kwargs: test_code,
)

unit = executable(
  'unit',
  'base/base_test.cpp',
  'base/encoding_test.cpp',
  'daemon/balancer_test.cpp',
  'daemon/flags_test.cpp',
  'daemon/folder_test.cpp',
  'daemon/formats_test.cpp',
  'daemon/launch_test.cpp',
  'daemon/settings_test.cpp',
  'daemon/shares_test.cpp',
  'daemon/gradient_reducer_test.cpp',
  'data/classes_test.cpp',
  'data/idx_test.cpp',
  'data/loader_test.cpp',
  'data/order_test.cpp',
  'data/pixels_test.cpp',
  'kernels/conv_test.cpp',
  'kernels/flat_test.cpp',
  'kernels/op_suite_test.cpp',
  'models/layer_groups_test.cpp',
  'models/model_file_test.cpp',
  'models/plan_test.cpp',
  'models/schedule_test.cpp',
  dependencies: [runner, daemon, highway, zlib],
  kwargs: test_code,
)

exchange = executable(
  'exchange',
  'comm/exchange_test.cpp',
  dependencies: [runner, daemon],
  kwargs: test_code,
)

# planted_fault.cpp overrides the function in kernels/cpu/decorator.cpp.
faulty_trainerd = executable(
  'faulty_trainerd',
  'end_to_end/fault_points.cpp',
  'end_to_end/planted_fault.cpp',
  objects: trainerd.extract_all_objects(recursive: false),
  dependencies: daemon,
  build_by_default: false,
)

augmenter = executable(
  'augmenter',
  'end_to_end/augmenter.cpp',
  dependencies: data,
  kwargs: test_code,
)

sample_order = executable(
  'sample_order',
  'end_to_end/sample_order.cpp',
  dependencies: data,
  kwargs: test_code,
)

faulty_storage = shared_library(
  'faulty_storage',
  'end_to_end/faulty_storage.cpp',
  dependencies: dependency('dl'),
  build_by_default: false,
)

other_libjpeg = shared_library(
  'other_libjpeg',
  'end_to_end/other_libjpeg.cpp',
  dependencies: [dependency('dl'), libjpeg.partial_dependency(compile_args: true, includes: true)],
  build_by_default: false,
)

subdir('simulator')

unit_programs = {'unit': unit, 'comm': comm_unit}
end_to_end_helpers = [augmenter, exchange, faulty_trainerd, sample_order]
end_to_end_helpers += [faulty_storage, other_libjpeg]
if cuda_builds.keys().length() > 0
  subdir('gpu')
endif
alias_target('end_to_end_helpers', end_to_end_helpers)

run_cases = find_program('support/run-cases')
foreach name, program : unit_programs
  test(
    name,
    run_cases,
    args: program,
    protocol: 'tap',
    timeout: 1800,
  )
endforeach
