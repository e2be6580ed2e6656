// libFuzzer's targets for the parsers that are ours. $FUZZ_TARGET names one.

#include <cstdio>
#include <map>

#include "base/checksum.h"
#include "base/host.h"
#include "comm/ps/server.h"
#include "comm/rpc/frame.h"
#include "daemon/config/dialects/paddle_config.h"
#include "daemon/config/flag_file.h"
#include "daemon/config/repository_config.h"
#include "daemon/train/step/server_update.h"
#include "data/discovery/index_file.h"
#include "data/formats/idx_file.h"
#include "data/formats/shard.h"
#include "data/formats/table.h"
#include "data/loading/augment.h"
#include "data/storage/gzip_reader.h"
#include "models/import/onnx_import.h"
#include "models/io/model_file.h"
#include "models/io/safetensors.h"
#include "models/io/stored_forms.h"
#include "models/io/tensor_names.h"
#include "models/io/weights.h"
#include "tests/support/scratch.h"

namespace trainerd {
namespace {

Path as_file(std::string_view bytes, const char* name = "input.csv") {
  static const Scratch scratch;
  static const Path image = scratch.write("a.jpg", "");
  return scratch.write(name, bytes);
}

// Whatever a scan takes for an image reads back as those bytes.
void shard(std::string_view bytes) {
  for (const char* name : {"shard.bin", "shard.tar", "shard.tfrecord"}) {
    Stream stream(StoredFile::of(bytes), Stream::Compression::detect, 256, 1000);
    const Scan scan = scan_shard(stream, name);
    GzipReader gzip_reader;
    for (const Record& record : scan.records) {
      const auto offset = static_cast<Index>(record.offset);
      const std::string image = scan.access_points.empty()
                                    ? std::string(bytes.substr(offset, record.size))
                                    : gzip_reader.read(0, StoredFile::of(bytes), scan.access_points,
                                                       {offset, offset + record.size});
      ensure(crc32c(bytes_of(image)) == record.checksum, "a record is where its scan says");
    }
  }
}

template <class Number>
std::string raw(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

// Mutations do not get past a checksum, so these two targets add it.
void example(std::string_view bytes) {
  const auto checked = [](std::string_view part) {
    return std::string(part) + raw(masked_crc32c(bytes_of(part)));
  };
  shard(checked(raw(std::uint64_t{bytes.size()})) + checked(bytes));
}

void index_frame(std::string_view bytes) {
  const std::string frame = raw(static_cast<std::uint32_t>(bytes.size())) +
                            raw(crc32c(bytes_of(bytes))) + std::string(bytes);
  Stream stream(StoredFile::of(frame), Stream::Compression::none);
  read_frames(stream, [](const std::string& source, const Scan& scan) { frame_of(source, scan); });
}

// Where both Huffman decoders accept a file, they agree on it.
void image(std::string_view bytes) {
  constexpr ImageShape kTarget{3, 9, 7};
  StoredImage stored{std::string(bytes)};
  if (bytes.size() % 2 == 0) stored.pixel_options = {{{255, 128, 0}}, {{100, 4095}}};
  const std::unique_ptr<ImageReader> reader = open_image(stored);
  if (reader->shape().size() > 1 << 18) return;
  RandomStream draws({crc32c(bytes_of(bytes))});
  Crop crop = random_resized_crop(upright_shape(*reader), 0.08, draws);
  if (draws.chance(0.5)) crop.interpolation = Interpolation::bicubic;
  crop.is_exact = draws.chance(0.5);
  std::vector<std::uint8_t> ours(kTarget.size());
  std::vector<std::uint8_t> theirs(kTarget.size());
  if (!is_jpeg(bytes)) return decode(*reader, crop, kTarget, ours);
  decode(*open_jpeg(bytes, Huffman::builtin), crop, kTarget, ours);
  decode(*open_jpeg(bytes, Huffman::libjpeg), crop, kTarget, theirs);
  ensure(ours == theirs, "the Huffman decoders agree");
}

void table(std::string_view bytes) {
  static const Storage storage({});
  const Path file = as_file(bytes, bytes.starts_with('{') ? "input.jsonl" : "input.csv");
  const std::optional<Path> flat_folder = bytes.size() % 2 == 0 ? std::nullopt : std::optional("");
  scan_table(storage, file.parent_path(), {.file = file.filename(), .flat_folder = flat_folder});
}

// Every tensor that a file lists can be read, under its translated name too.
void weights(std::string_view bytes) {
  constexpr Index kMaxValues = 1 << 16;
  const auto file = in_timm_names(without_wrappers(open_tensor_file(as_file(bytes)))).file;
  for (const StoredTensor& tensor : file->tensors()) {
    Index size = 1;
    for (const Index dim : tensor.dims)
      size = dim < 0 || dim > kMaxValues ? kMaxValues : std::min(size * dim, kMaxValues);
    if (size == kMaxValues || float_type_bytes(tensor.type) == 0) continue;
    std::vector<float> values(size);
    file->read(tensor.name, tensor.dims, values);
  }
}

// The bytes are a model's config and, after a line break, its preprocessor's.
void repository(std::string_view bytes) {
  static const Scratch scratch;
  const std::size_t end = bytes.find('\n');
  scratch.write(config::kModelConfig, bytes.substr(0, end));
  scratch.write(config::kPreprocessorConfig, end == bytes.npos ? "{}" : bytes.substr(end));
  config::read_repository_config(scratch.path(), "it", "");
}

// A network that builds from a file also builds from the form that its run saves.
void model_file(std::string_view bytes) {
  const ModelText text = ModelText::read(as_file(bytes));
  const ModelSpec spec = text.spec();
  const ModelOptions options{spec.has_fixed_input ? spec.input : Shape{1, 3, 16, 16}, 10};
  const double flops = spec.build(options).training_flops();
  ensure(ModelText{text.name, text.network}.spec().build(options).training_flops() == flops,
         "a saved network reads back");
}

// Whatever imports also builds from its saved text, and has a value for each of its tensors.
void onnx_model(std::string_view bytes) {
  constexpr Index kMaxValues = 1 << 20;
  const ImportedOnnx imported = ImportedOnnx::read(as_file(bytes));
  const ModelSpec spec = imported.text.spec();
  const Model model = spec.build({spec.input, 10});
  if (model.size > kMaxValues) return;
  std::vector<float> state(model.size);
  read_weights(*as_model_tensors(imported.weights, model), model, state, Head::may_reinitialize);
}

struct Wire final : Channel {
  void send(std::string /*header*/, Payload payload) override { crc32c(payload.bytes); }
  void read_into(std::shared_ptr<Receiver> next) override { receiver = std::move(next); }
  void close() override { receiver = nullptr; }
  void abort() override { receiver = nullptr; }

  std::shared_ptr<Receiver> receiver;
};

// Two workers' frames, in turn, through the parser and into a server.
void frames(std::string_view bytes) try {
  const std::array wires{std::make_shared<Wire>(), std::make_shared<Wire>()};
  Server::Storage storage;
  Server server(2, storage, {train::apply_served_update, [] { return false; }});
  for (int rank = 0; rank < 2; ++rank) server.attach(rank, wires[rank]);
  for (int turn = 0; const auto receiver = wires[turn]->receiver; turn = 1 - turn) {
    const FramePrefix prefix = FramePrefix::parse(bytes);
    ensure(bytes.starts_with(prefix.bytes()), "a prefix reads back");
    bytes.remove_prefix(FramePrefix::kBytes);
    if (std::ssize(bytes) < prefix.header_bytes + prefix.payload_bytes) return;
    const std::span<std::byte> place =
        receiver->on_header(bytes.substr(0, prefix.header_bytes), prefix.payload_bytes);
    std::ranges::copy(bytes_of(bytes.substr(prefix.header_bytes, prefix.payload_bytes)),
                      place.begin());
    bytes.remove_prefix(prefix.header_bytes + prefix.payload_bytes);
    if (!receiver->on_payload()) wires[turn]->abort();
  }
} catch (const Failure&) {
  return;
}

const std::map<std::string, void (*)(std::string_view)> kTargets{
    {"shard", shard},
    {"example", example},
    {"index", index_frame},
    {"image", image},
    {"table", table},
    {"frames", frames},
    {"idx", [](std::string_view bytes) { read_idx_file(as_file(bytes), 1 << 20); }},
    {"safetensors", [](std::string_view bytes) { const SafetensorsReader file(as_file(bytes)); }},
    {"weights", weights},
    {"repository", repository},
    {"model", model_file},
    {"onnx", onnx_model},
    {"paddle", [](std::string_view bytes) { config::PaddleConfig::read(as_file(bytes), "a=1"); }},
    {"flagfile", [](std::string_view bytes) { config::FlagFile::read(as_file(bytes)); }},
};

}  // namespace
}  // namespace trainerd

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  static const auto target =
      trainerd::kTargets.at(trainerd::environment("FUZZ_TARGET").value_or(""));
  try {
    target({data, size});
  } catch (const trainerd::BadInput&) {
    return 0;
  } catch (const trainerd::BadRecord&) {
    return 0;
  }
  return 0;
}
