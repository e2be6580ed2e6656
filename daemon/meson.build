protobuf = dependency('protobuf-lite', include_type: 'system')
event_messages = custom_target(
  input: 'report/event.proto',
  output: ['event.pb.cc', 'event.pb.h'],
  command: [
    find_program('protoc'),
    '--proto_path=' + meson.current_source_dir() / 'report',
    '--cpp_out=@OUTDIR@',
    'event.proto',
  ],
)
compiler.has_header('CLI/App.hpp', required: true)

daemon = declare_dependency(
  link_with: static_library(
    'daemon',
    'setup.cpp',
    'sizing.cpp',
    'training.cpp',
    'folder/checkpoint.cpp',
    'folder/saver.cpp',
    'folder/train_folder.cpp',
    'job/command_line.cpp',
    'job/flag_file.cpp',
    'job/flag_value.cpp',
    'job/flags.cpp',
    'job/job.cpp',
    'job/recipe.cpp',
    'job/resume.cpp',
    'job/settings.cpp',
    'launch/launcher.cpp',
    'launch/machine.cpp',
    'launch/shares.cpp',
    'launch/signals.cpp',
    'report/event_log.cpp',
    'report/metrics_log.cpp',
    'report/plain_report.cpp',
    'report/progress_bar.cpp',
    'report/speed.cpp',
    'worker/step_sum.cpp',
    'worker/worker.cpp',
    'worker/workload.cpp',
    event_messages,
    dependencies: [models, data, comm, protobuf, dependency('iconv')],
  ),
  dependencies: [models, data, comm],
)
