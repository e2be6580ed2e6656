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

# Programs are compiled as libraries are, so that both can use one precompiled header.
add_project_arguments('-fPIC', language: 'cpp')

threads = dependency('threads')
openmp = dependency('openmp')
fmt = dependency('fmt', include_type: 'system')
json = dependency('nlohmann_json', include_type: 'system')
zlib = dependency('zlib', include_type: 'system')
libarchive = dependency('libarchive', include_type: 'system')
libjpeg = dependency('libjpeg', include_type: 'system')
protobuf = dependency('protobuf', include_type: 'system')
onnx_schema = declare_dependency(
  compile_args: ['-DONNX_ML=1', '-DONNX_NAMESPACE=onnx'],
  dependencies: [compiler.find_library('onnx_proto'), protobuf],
)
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

# Each target takes one of the sets of keyword arguments below, which choose its optimization level
# and its precompiled header. Code that seldom runs takes longer to optimize than to run. Under a
# sanitizer that is true of everything but the arithmetic.
full_level = get_option('optimization')
is_test_build = get_option('b_sanitize') != 'none' or full_level == '0'
levels = is_test_build ? ['0', '0', '0'] : [full_level, '1', 'g']
subdir('scripts/precompiled')
arithmetic_code = combined_at_level[full_level]
hot_code = combined_at_level[levels[0]]  # It runs for each sample or each byte.
warm_code = combined_at_level[levels[1]]  # It runs for each step or each checkpoint.
cold_code = combined_at_level[levels[2]]  # It runs for each job or each command.
vector_code = at_level[full_level]  # Highway includes each of these files once for each CPU.
test_code = at_level['0'] + {'build_by_default': false}

subdir('base')
subdir('kernels')
subdir('models')
subdir('data')
subdir('comm')
subdir('daemon')

main_sources = ['daemon/cli/main.cpp']
if get_option('b_sanitize') == 'thread'
  main_sources += 'tests/support/openmp_annotations.cpp'
endif

# A copy of the program on another host has its libraries in ../lib. The link flag makes that path
# an RPATH, which unlike a RUNPATH also serves the libraries that those libraries need.
trainerd = executable(
  'trainerd',
  main_sources,
  dependencies: daemon,
  build_rpath: '$ORIGIN/../lib',
  install: true,
  install_rpath: '$ORIGIN/../lib',
  link_args: '-Wl,--disable-new-dtags',
  kwargs: cold_code,
)

foreach name, parts : {'exchange_speed': daemon, 'peak_speed': kernels}
  executable(name, f'scripts/benchmark/@name@.cpp', dependencies: parts, build_by_default: false)
endforeach

nccl_source = files('comm/nccl/reducer.cpp')
plugin_source = files('daemon/train/gpu/plugin.cpp')
plugins = []
foreach major, cuda : cuda_builds
  plugins += shared_library(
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

man_page = custom_target(
  output: 'trainerd.1',
  command: [trainerd, 'manual'],
  capture: true,
  install: true,
  install_dir: get_option('mandir') / 'man1',
)

# The scripts build this target, because before Meson 1.7 "all" includes the unit tests.
alias_target('product', trainerd, plugins, man_page)

data_folder = get_option('datadir')
install_data(
  'packaging/completion.bash',
  rename: 'trainerd',
  install_dir: data_folder / 'bash-completion/completions',
)
install_subdir('recipes', install_dir: data_folder / 'trainerd')
install_subdir('docs', install_dir: data_folder / 'doc/trainerd')
install_data('README.md', install_dir: data_folder / 'doc/trainerd')

if get_option('tests')
  subdir('tests')
endif
