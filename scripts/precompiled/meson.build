# Meson's own cpp_pch would precompile the header again for each of our thirty targets. Here all
# targets of one optimization level share one copy. at_level[LEVEL] holds their keyword arguments.
#
# With combined_at_level[LEVEL] a target is compiled as one file, a unity build, so that the compiler
# instantiates each template once and not once for each source.
at_level = {}
combined_at_level = {}
unity = get_option('combine_sources') ? ['unity=on', 'unity_size=1000'] : []
meson.add_postconf_script(find_program('python3'), meson.current_source_dir() / 'shorten_includes.py')
foreach level : ['0', full_level] + levels
  if level in at_level
    continue
  endif
  options = {'override_options': ['optimization=' + level]}
  if compiler.get_id() == 'gcc'
    # GCC accepts a precompiled header only if it was made with the flags of the file that uses it.
    # An ordinary target has those flags, and "-x c++-header" makes its object such a header.
    library = static_library(
      'precompiled' + level,
      'precompiled.cpp',
      cpp_args: ['-x', 'c++-header'],
      dependencies: [fmt, openmp, threads],
      build_by_default: false,
      kwargs: options,
    )
    header = f'level@level@.h'
    configure_file(input: 'precompiled.h', output: header, copy: true)
    options += {
      'sources': custom_target(
        input: library.extract_all_objects(recursive: false),
        output: header + '.gch',
        command: ['ln', '--force', '@INPUT@', '@OUTPUT@'],
      ),
      # With -fpch-deps, ninja and ccache learn which headers the precompiled one stands for.
      'cpp_args': ['-Iscripts/precompiled', '-include', header, '-fpch-deps'],
    }
  endif
  at_level += {level: options}
  combined_at_level += {level: options + {'override_options': options['override_options'] + unity}}
endforeach
