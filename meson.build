project(
  'trainerd',
  'cpp',
  version: '0.1.0',
  meson_version: '>= 1.0',
  default_options: ['cpp_std=c++20', 'buildtype=release', 'warning_level=2'],
)

compiler = meson.get_compiler('cpp')

# A fused multiply-add appears only where the source asks for one, so that the optimizer gives the
# same bits on every instruction set.
add_project_arguments('-ffp-contract=off', '-fno-math-errno', language: 'cpp')

add_project_arguments('-DTRAINERD_VERSION="@0@"'.format(meson.project_version()), language: 'cpp')

threads = dependency('threads')
openmp = dependency('openmp')
fmt = dependency('fmt', include_type: 'system')
json = dependency('nlohmann_json', include_type: 'system')
zlib = dependency('zlib', include_type: 'system')
libarchive = dependency('libarchive', include_type: 'system')
libjpeg = dependency('libjpeg', include_type: 'system')
protobuf = dependency('protobuf-lite', include_type: 'system')
protoc = find_program('protoc')
fs = import('fs')
root = include_directories('.')

# Under the sanitizers, compiling most code takes longer than running its tests.
is_sanitized = get_option('b_sanitize') != 'none'
unoptimized = is_sanitized ? ['optimization=0'] : []

subdir('base')
subdir('kernels')
subdir('models')
subdir('data')
subdir('comm')
subdir('daemon')

# A copy on another host has its libraries in ../lib. Unlike a RUNPATH, an RPATH serves theirs too.
trainerd = executable(
  'trainerd',
  'daemon/main.cpp',
  dependencies: daemon,
  build_rpath: '$ORIGIN/../lib',
  link_args: '-Wl,--disable-new-dtags',
)

executable(
  'exchange_speed',
  'scripts/benchmark/exchange_speed.cpp',
  dependencies: daemon,
  build_by_default: false,
)

nccl_source = files('comm/nccl_reducer.cpp')
plugin_source = files('daemon/gpu/plugin.cpp')
foreach major, cuda : cuda_builds
  shared_library(
    'trainerd-cuda' + major,
    nccl_source,
    plugin_source,
    cuda['kernels'],
    dependencies: [cuda['host_code'], cuda['libraries']],
    gnu_symbol_visibility: 'hidden',
    link_args: '-Wl,--exclude-libs,ALL',
  )
endforeach

subdir('tests')
