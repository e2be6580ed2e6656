// libFuzzer's targets for the parsers that are ours. $FUZZ_TARGET names one.

#include <cstdio>
#include <map>

#include "base/checksum.h"
#include "base/host.h"
#include "comm/ps/server.h"
#include "comm/rpc/frame.h"
#include "daemon/dialects/paddle_config.h"
#include "daemon/job/flag_file.h"
#include "daemon/worker/served_update.h"
#include "data/augment.h"
#include "data/formats/idx_file.h"
#include "data/formats/shard.h"
#include "data/formats/table.h"
#include "data/index_file.h"
#include "data/storage/unpacker.h"
#include "models/model_file.h"
#include "models/safetensors.h"
#include "tests/support/scratch.h"

namespace trainerd {
namespace {

Path as_file(std::string_view bytes) {
  static const Scratch scratch;
  static const Path image = scratch.write("a.jpg", "");
  return scratch.write("input.csv", bytes);
}

// Whatever a scan takes for an image reads back as those bytes.
void shard(std::string_view bytes) {
  for (const char* name : {"shard.bin", "shard.tar", "shard.tfrecord"}) {
    Stream stream(StoredFile::of(bytes), Stream::Packing::by_content, 256, 1000);
    const Scan scan = scan_shard(stream, name);
    Unpacker unpacker;
    for (const Record& record : scan.records) {
      const auto offset = static_cast<Index>(record.offset);
      const std::string image = scan.access_points.empty()
                                    ? std::string(bytes.substr(offset, record.size))
                                    : unpacker.read(0, StoredFile::of(bytes), scan.access_points,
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
  Stream stream(StoredFile::of(frame), Stream::Packing::none);
  read_frames(stream, [](const std::string& source, const Scan& scan) { frame_of(source, scan); });
}

// Where both Huffman decoders accept a file, they agree on it.
void image(std::string_view bytes) {
  constexpr ImageShape kTarget{3, 9, 7};
  const StoredImage stored{std::string(bytes)};
  const std::unique_ptr<ImageReader> reader = open_image(stored);
  if (reader->shape().size() > 1 << 18) return;
  Draws draws({crc32c(bytes_of(bytes))});
  const Crop crop = random_resized_crop(upright_shape(*reader), 0.08, draws);
  std::vector<std::uint8_t> ours(kTarget.size());
  std::vector<std::uint8_t> theirs(kTarget.size());
  if (!is_jpeg(bytes)) return decode(*reader, crop, kTarget, ours);
  decode(*open_jpeg(bytes, Huffman::ours), crop, kTarget, ours);
  decode(*open_jpeg(bytes, Huffman::libjpegs), crop, kTarget, theirs);
  ensure(ours == theirs, "the Huffman decoders agree");
}

void table(std::string_view bytes) {
  static const Storage storage({});
  const Path file = as_file(bytes);
  scan_table(storage, {file.parent_path(), file.filename(),
                       bytes.size() % 2 == 0 ? std::nullopt : std::optional(Path())});
}

struct Wire final : Channel {
  void send(std::string /*header*/, Payload payload) override { crc32c(payload.bytes); }
  void read_into(std::shared_ptr<Receiver> next) override { receiver = std::move(next); }
  void close() override { receiver = nullptr; }
  void cut() override { receiver = nullptr; }

  std::shared_ptr<Receiver> receiver;
};

// Two workers' frames, in turn, through the parser and into a server.
void frames(std::string_view bytes) try {
  const std::array wires{std::make_shared<Wire>(), std::make_shared<Wire>()};
  Server::Shelves shelves;
  Server server(2, shelves, {apply_served_update, [] { return false; }});
  for (int rank = 0; rank < 2; ++rank) server.seat(rank, wires[rank]);
  for (int turn = 0; const auto receiver = wires[turn]->receiver; turn = 1 - turn) {
    const FramePrefix prefix = FramePrefix::parse(bytes);
    ensure(bytes.starts_with(prefix.bytes()), "a prefix reads back");
    bytes.remove_prefix(FramePrefix::kBytes);
    if (std::ssize(bytes) < prefix.header_bytes + prefix.payload_bytes) return;
    const std::span<std::byte> place =
        receiver->begin(bytes.substr(0, prefix.header_bytes), prefix.payload_bytes);
    std::ranges::copy(bytes_of(bytes.substr(prefix.header_bytes, prefix.payload_bytes)),
                      place.begin());
    bytes.remove_prefix(prefix.header_bytes + prefix.payload_bytes);
    if (!receiver->end()) wires[turn]->cut();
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
    {"model",
     [](std::string_view bytes) {
       ModelText::read(as_file(bytes)).design().build({{1, 3, 16, 16}, 10});
     }},
    {"paddle", [](std::string_view bytes) { PaddleConfig::read(as_file(bytes), "a=1"); }},
    {"flagfile", [](std::string_view bytes) { read_flag_file(as_file(bytes)); }},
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
