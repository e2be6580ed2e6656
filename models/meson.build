model_messages = custom_target(input: 'io/network.proto', kwargs: protobuf_rule)

designs = static_library(
  'designs',
  'graph/builder.cpp',
  'io/deflated_text.cpp',
  'io/layer_forms.cpp',
  'io/model_file.cpp',
  'io/network_builder.cpp',
  'io/onnx.cpp',
  'io/pickle.cpp',
  'io/safetensors.cpp',
  'io/stored_forms.cpp',
  'io/tensor_names.cpp',
  'io/torch_file.cpp',
  'io/torch_pickle.cpp',
  'io/zip_index.cpp',
  model_messages,
  dependencies: [
    kernels,
    dependency('libcrypto', include_type: 'system'),
    zlib,
    protobuf,
    onnx_schema,
    libarchive,
    json,
  ],
  kwargs: cold_code,
)

onnx_import = static_library(
  'onnx_import',
  'import/call.cpp',
  'import/constant.cpp',
  'import/constant_ops.cpp',
  'import/elementwise_ops.cpp',
  'import/layer_graph.cpp',
  'import/layer_ops.cpp',
  'import/module_state.cpp',
  'import/network_writer.cpp',
  'import/onnx_file.cpp',
  'import/onnx_import.cpp',
  'import/shape_ops.cpp',
  'import/translation.cpp',
  'import/view.cpp',
  model_messages[1],
  dependencies: [kernels, protobuf, onnx_schema],
  kwargs: cold_code,
)

# The families are compiled one by one, because each has its own tables and blocks of the same names.
zoo = static_library(
  'zoo',
  'zoo/classics.cpp',
  'zoo/convnext.cpp',
  'zoo/densenet.cpp',
  'zoo/efficientnet.cpp',
  'zoo/inception3.cpp',
  'zoo/inception4.cpp',
  'zoo/mobilenet.cpp',
  'zoo/networks.cpp',
  'zoo/resnet.cpp',
  'zoo/vgg.cpp',
  'zoo/vision_transformer.cpp',
  'zoo/zoo.cpp',
  dependencies: kernels,
  kwargs: at_level[levels[2]],
)

planning = static_library(
  'planning',
  'graph/freezing.cpp',
  'graph/model.cpp',
  'io/paddle_pass.cpp',
  'io/weights.cpp',
  'optim/layer_groups.cpp',
  'optim/schedule.cpp',
  'optim/stages.cpp',
  'plan/arena.cpp',
  'plan/fusion.cpp',
  'plan/inference.cpp',
  'plan/plan.cpp',
  dependencies: kernels,
  kwargs: warm_code,
)

models = declare_dependency(
  link_with: static_library(
    'models',
    'graph/initialize.cpp',
    'optim/optimizer.cpp',
    'plan/program.cpp',
    'io/tensor_file.cpp',
    link_with: [designs, onnx_import, planning, zoo],
    dependencies: kernels,
    kwargs: hot_code,
  ),
  dependencies: kernels,
)
