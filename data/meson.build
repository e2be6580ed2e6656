data_messages = []
foreach message : ['discovery/index.proto', 'formats/example.proto']
  data_messages += custom_target(input: message, kwargs: protobuf_rule)
endforeach

data_libraries = [
  zlib,
  highway,
  protobuf,
  libarchive,
  libjpeg,
  dependency('libpng', include_type: 'system'),
  dependency('libwebp', include_type: 'system'),
  dependency('libwebpdemux', include_type: 'system'),
  dependency('libtiff-4', version: '>= 4.5', include_type: 'system'),
  compiler.find_library('gif', has_headers: 'gif_lib.h'),
  compiler.find_library('freeimage', has_headers: 'FreeImage.h'),
]

subdir('discovery')

pixels = static_library(
  'pixels',
  'image/exact_resize.cpp',
  'image/huffman.cpp',
  'image/resize.cpp',
  'image/warp.cpp',
  dependencies: [base, highway, libjpeg],
  kwargs: vector_code,
)

data = declare_dependency(
  link_with: static_library(
    'data',
    'formats/cifar.cpp',
    'formats/idx.cpp',
    'formats/idx_file.cpp',
    'formats/shard.cpp',
    'formats/shard_fields.cpp',
    'formats/tar.cpp',
    'formats/tar_folders.cpp',
    'formats/tar_reader.cpp',
    'formats/tfrecord.cpp',
    'formats/webdataset.cpp',
    'image/adjust.cpp',
    'image/bmp.cpp',
    'image/decode.cpp',
    'image/formats.cpp',
    'image/gif.cpp',
    'image/jpeg.cpp',
    'image/input_transform.cpp',
    'image/png.cpp',
    'image/raster.cpp',
    'image/tiff.cpp',
    'image/webp.cpp',
    'loading/augment.cpp',
    'loading/auto_augment.cpp',
    'loading/batch_sampler.cpp',
    'loading/loader.cpp',
    'loading/order.cpp',
    'loading/read_ahead.cpp',
    'loading/record_set.cpp',
    'loading/synthetic.cpp',
    'storage/gzip_reader.cpp',
    'storage/storage.cpp',
    'storage/stream.cpp',
    data_messages[0][1],
    data_messages[1][1],
    link_with: [discovery, pixels],
    dependencies: [base, data_libraries],
    kwargs: hot_code,
  ),
  dependencies: base,
)
