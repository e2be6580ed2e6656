model_messages = []
foreach message : ['network.proto', 'onnx.proto']
  model_messages += custom_target(input: message, kwargs: protobuf_rule)
endforeach

designs = static_library(
  'designs',
  'builder.cpp',
  'model_file.cpp',
  'onnx.cpp',
  'zoo.cpp',
  'zoo/classics.cpp',
  'zoo/digits.cpp',
  'zoo/inception3.cpp',
  'zoo/inception4.cpp',
  'zoo/mobilenet.cpp',
  'zoo/resnet.cpp',
  'zoo/vgg.cpp',
  model_messages,
  dependencies: [kernels, protobuf],
  override_options: light,
)

models = declare_dependency(
  link_with: static_library(
    'models',
    'arena.cpp',
    'freezing.cpp',
    'fusion.cpp',
    'inference.cpp',
    'initialize.cpp',
    'model.cpp',
    'optimizer.cpp',
    'plan.cpp',
    'program.cpp',
    'safetensors.cpp',
    'schedule.cpp',
    'stages.cpp',
    'weights.cpp',
    link_with: designs,
    dependencies: [kernels, json],
  ),
  dependencies: kernels,
)
