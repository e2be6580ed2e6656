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
protobuf = dependency('protobuf', include_type: 'system')
protobuf_rule = {
  'output': ['@BASENAME@.pb.cc', '@BASENAME@.pb.h'],
  'command': [
    find_program('sh'),
    '-c',
    'exec "$0" --proto_path="${1%/*}" --cpp_out="$2" "$1"',
    find_program('protoc'),
    '@INPUT@',
    '@OUTDIR@',
  ],
}
fs = import('fs')
root = include_directories('.')

# Under the sanitizers, compiling most code takes longer than running its tests.
is_sanitized = get_option('b_sanitize') != 'none'
unoptimized = is_sanitized ? ['optimization=0'] : []
light = is_sanitized ? unoptimized : ['optimization=1']  # For code with no hot loop.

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
  install: true,
  install_rpath: '$ORIGIN/../lib',
  link_args: '-Wl,--disable-new-dtags',
)

foreach name, parts : {'exchange_speed': daemon, 'peak_speed': kernels}
  executable(name, f'scripts/benchmark/@name@.cpp', dependencies: parts, build_by_default: false)
endforeach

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
    install: true,
    install_dir: 'lib',
    link_args: '-Wl,--exclude-libs,ALL',
  )
endforeach

custom_target(
  output: 'trainerd.1',
  command: [trainerd, 'manual'],
  capture: true,
  install: true,
  install_dir: get_option('mandir') / 'man1',
)
data_folder = get_option('datadir')
install_data(
  'packaging/completion.bash',
  rename: 'trainerd',
  install_dir: data_folder / 'bash-completion/completions',
)
install_subdir('recipes', install_dir: data_folder / 'trainerd')
install_subdir('docs', install_dir: data_folder / 'doc/trainerd')
install_data('README.md', install_dir: data_folder / 'doc/trainerd')

subdir('tests')
