own_kernels = files(
  'own/activation.cu',
  'own/attention.cu',
  'own/batch_norm.cu',
  'own/broadcast.cu',
  'own/concat.cu',
  'own/depthwise.cu',
  'own/elementwise.cu',
  'own/epilogue.cu',
  'own/factors.cu',
  'own/filters.cu',
  'own/flat.cu',
  'own/fold.cu',
  'own/images.cu',
  'own/layer_norm.cu',
  'own/learned.cu',
  'own/loss.cu',
  'own/low_rank.cu',
  'own/norm_layer.cu',
  'own/norm_pair.cu',
  'own/pool.cu',
  'own/pooled_norm.cu',
  'own/rearrange.cu',
  'own/resize.cu',
  'own/verify.cu',
  'own/wire.cu',
)

# -fmad=false is the GPU's -ffp-contract=off. A kernel that spills is a warning, and so fails CI.
nvcc_flags = [
  '-std=c++20',
  '-O3',
  '-DNDEBUG',
  '-fmad=false',
  '--expt-relaxed-constexpr',
  '-ccbin=' + compiler.cmd_array()[-1],
  '-Xcompiler=-fPIC,-fvisibility=hidden',
  '-Xptxas=--warn-on-spills,--warn-on-local-memory-usage',
  '-Xfatbin=-compress-all',
  '-Wno-deprecated-gpu-targets',
  '-I@SOURCE_ROOT@',
]
files_flags = ['-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@']
if get_option('werror')
  nvcc_flags += ['-Werror=all-warnings']
endif

# Meson puts ccache before the C++ compiler by itself, but not before a command of ours.
ccache = find_program('ccache', required: false)
launcher = ccache.found() ? [ccache] : []

# By CUDA's major version: its headers, NVIDIA's libraries, our host code and our kernels.
cuda_builds = {}
foreach home : get_option('toolkits')
  nvcc_names = home == 'auto' ? ['nvcc', '/usr/local/cuda/bin/nvcc'] : [home / 'bin/nvcc']
  nvcc = find_program(nvcc_names, required: false)
  if not nvcc.found()
    continue
  endif
  prefix = fs.parent(fs.parent(nvcc.full_path()))
  places = [prefix / 'targets' / host_machine.cpu_family() + '-linux', prefix]

  header_flags = []
  library_folders = []
  foreach place : places
    header_flags += prefix == '/usr' ? [] : ['-isystem' + place / 'include']
    library_folders += [place / 'lib64', place / 'lib']
  endforeach
  major = run_command(nvcc, '--version', check: true).stdout().split('release ')[1].split('.')[0]
  lacking = major in ['12', '13'] ? [] : ['version 12 or 13']
  libraries = []
  foreach name, header : {
    'cudart_static': 'cuda_runtime.h',
    'cublasLt': 'cublasLt.h',
    'cudnn': 'cudnn_graph.h',
    'nccl': 'nccl.h',
  }
    libraries += compiler.find_library(name, dirs: library_folders, required: false)
    if not libraries[-1].found() or not compiler.has_header(header, args: header_flags)
      lacking += name == 'cudnn' ? 'cuDNN 9' : name
    endif
  endforeach
  if lacking.length() > 0
    message('Left out: the GPU plug-in for @0@, which lacks @1@'.format(prefix, ', '.join(lacking)))
    continue
  elif major in cuda_builds
    continue
  endif

  targets = []
  newest = 0
  wanted = get_option('gpu_architectures')
  foreach code : run_command(nvcc, '--list-gpu-code', check: true).stdout().split()
    number = code.substring(3).to_int()
    if number >= 60 and (wanted.length() == 0 or number.to_string() in wanted)
      targets += '-gencode=arch=compute_@0@,code=sm_@0@'.format(number)
      newest = number > newest ? number : newest
    endif
  endforeach
  if newest == 0
    message('Left out: the GPU plug-in for @0@, which has no such architecture'.format(prefix))
    continue
  endif
  # For cards that are newer than the toolkit.
  targets += '-gencode=arch=compute_@0@,code=compute_@0@'.format(newest)

  objects = []
  foreach source : own_kernels
    objects += custom_target(
      input: source,
      output: '@BASENAME@.cuda' + major + '.o',
      depfile: '@BASENAME@.cuda' + major + '.d',
      command: [launcher, nvcc, nvcc_flags, targets, files_flags],
    )
  endforeach
  headers = declare_dependency(compile_args: header_flags)
  host_code = static_library(
    'cuda' + major,
    'conv.cpp',
    'conv_engines.cpp',
    'conv_graph.cpp',
    'conv_problem.cpp',
    'conv_tuner.cpp',
    'dense.cpp',
    'descriptor.cpp',
    'device.cpp',
    'jpeg_decoder.cpp',
    'matmul.cpp',
    'nvjpeg_codec.cpp',
    'offers.cpp',
    'runtime.cpp',
    dependencies: [kernels, headers],
    build_by_default: false,
    kwargs: at_level[levels[0]],
  )
  cuda_builds += {
    major: {
      'host_code': declare_dependency(link_with: host_code, dependencies: [kernels, headers]),
      'headers': headers,
      'kernels': objects,
      'libraries': libraries + [dependency('dl'), compiler.find_library('rt')],
    },
  }
endforeach

if cuda_builds.keys().length() == 0
  message('Left out: GPU support. It takes CUDA 12 or 13, cuDNN 9 and NCCL: see docs/gpus.md')
endif
