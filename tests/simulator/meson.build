simulation = declare_dependency(
  link_with: static_library(
    'simulation',
    'cluster.cpp',
    'faults.cpp',
    'history.cpp',
    'main.cpp',
    'process.cpp',
    'scaling.cpp',
    'trainer.cpp',
    'wires.cpp',
    comm_messages[1],
    dependencies: [comm, protobuf],
    override_options: 'optimization=1',
    build_by_default: false,
  ),
  dependencies: [comm, protobuf],
)
simulator = executable('simulator', dependencies: simulation, build_by_default: false)

# The same with checks taken out of the product, each by $PLANTED_BUG. It must then fail.
planted = []
foreach name, checks : {
  'coordinating': [
    's/election.may_propose()/(& || is_planted("quorum"))/',
    's/election.has_chosen()/(& || is_planted("quorum"))/',
  ],
  'membership': [
    's/return tell_news(note);/{ tell_news(note); if (!is_planted("generation")) return; }/',
    's/note.generation() > roster_->number()/& and !is_planted("generation")/',
    's/news.generation() == roster_->number() + 1/(& || is_planted("late-news"))/',
  ],
  'participant': ['s/caller.generation() == generation_->number()/(& || is_planted("generation"))/'],
}
  planted += custom_target(
    input: meson.project_source_root() / 'comm/group' / name + '.cpp',
    output: 'planted_' + name + '.cpp',
    command: ['sed', ';'.join(checks), '@INPUT@'],
    capture: true,
  )
endforeach
planted_simulator = executable(
  'planted_simulator',
  planted,
  comm_messages[1],
  cpp_args: ['-include', 'tests/simulator/planted.h'],
  dependencies: simulation,
  override_options: 'optimization=1',
  build_by_default: false,
)

alias_target('simulators', simulator, planted_simulator)
