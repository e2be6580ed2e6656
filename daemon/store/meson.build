store = declare_dependency(
  link_with: static_library(
    'store',
    'checkpoint.cpp',
    'classifier.cpp',
    'download.cpp',
    'folder_handle.cpp',
    'folder_lock.cpp',
    'head_classes.cpp',
    'hub.cpp',
    'job_mark.cpp',
    'public_datasets.cpp',
    'train_folder.cpp',
    'weight_source.cpp',
    dependencies: [config, crypto, curl_headers],
    kwargs: warm_layer,
  ),
  dependencies: config,
)
