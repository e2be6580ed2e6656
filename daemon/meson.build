yaml = dependency('yaml-cpp', include_type: 'system')
crypto = dependency('libcrypto', include_type: 'system')
curl_headers = dependency('libcurl', include_type: 'system').partial_dependency(compile_args: true)

# Each layer is one library, and depends only on those before it.
warm_layer = warm_code + {'implicit_include_directories': false}
cold_layer = cold_code + {'implicit_include_directories': false}
subdir('config')
subdir('store')
subdir('report')
subdir('launch')
subdir('train')
subdir('node')
subdir('cluster')
subdir('cli')

daemon = cli
