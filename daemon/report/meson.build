report_messages = custom_target(input: 'event.proto', kwargs: protobuf_rule)

report = declare_dependency(
  link_with: static_library(
    'report',
    'event_log.cpp',
    'events.cpp',
    'fold_summary.cpp',
    'metrics_log.cpp',
    'paddle_sinks.cpp',
    'plain_console.cpp',
    'prediction_table.cpp',
    'progress_bar.cpp',
    'record_log.cpp',
    'speed.cpp',
    'summaries_sinks.cpp',
    'time_watch.cpp',
    'trace.cpp',
    report_messages,
    dependencies: [store, protobuf],
    kwargs: warm_layer,
  ),
  dependencies: store,
)
