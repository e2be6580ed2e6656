#include <unistd.h>

#include "base/json.h"
#include "base/parallel.h"
#include "base/progress.h"
#include "base/text.h"
#include "daemon/data_commands/commands.h"
#include "daemon/launch/signals.h"
#include "daemon/report/console.h"
#include "data/formats/tar_writer.h"
#include "data/inspect.h"

namespace trainerd {
namespace {

namespace fs = std::filesystem;

constexpr Index kSliceSize = 256;
constexpr int kJpegQuality = 90;

// Shards come into sight only when all are written, or a part of the data would pass for the whole.
class DraftFolder {
 public:
  explicit DraftFolder(Path target) : target_(std::move(target)) {
    std::error_code error;
    for (const Path& entry : entries_of(target_)) {
      if (is_litter(entry.filename().native())) continue;
      throw BadInput("{} is not empty. Choose another --output_dir", target_.string());
    }
    fs::create_directories(path(), error);
    if (error) throw BadInput("cannot write to {}: {}", target_.string(), error.message());
  }
  DraftFolder(const DraftFolder&) = delete;
  DraftFolder& operator=(const DraftFolder&) = delete;
  ~DraftFolder() {
    std::error_code ignored;
    fs::remove_all(path(), ignored);
  }

  Path path() const { return target_ / fmt::format(".unfinished-{}", getpid()); }

  void publish() const {
    for (const Path& file : entries_of(path())) {
      std::error_code error;
      fs::rename(file, target_ / file.filename(), error);
      if (error) throw Failure("cannot move {}: {}", file.string(), error.message());
    }
  }

 private:
  Path target_;
};

// A file that is small enough stays as it is.
void prepare(StoredImage& image, Index shorter_side) {
  if (!image.fault.empty()) return;
  const std::unique_ptr<ImageReader> reader = open_image(image);
  ImageShape shape = upright_shape(*reader);
  const Index side = std::min(shape.height, shape.width);
  const bool shrinks = shorter_side > 0 && side > shorter_side;
  if (!shrinks && !image.bare_shape) return;
  for (Index* length : {&shape.height, &shape.width}) {
    if (shrinks) *length = (*length * shorter_side + side / 2) / side;
  }
  const std::vector<std::uint8_t> pixels = decode_whole(*reader, shape);
  const bool suits_jpeg = shrinks && (shape.channels == 1 || shape.channels == 3);
  image.bytes = suits_jpeg ? encode_jpeg(shape, pixels, kJpegQuality) : encode_png(shape, pixels);
}

class Packer {
 public:
  explicit Packer(const OpenedData& opened)
      : opened_(opened),
        folder_(opened.settings.text("output_dir")),
        bad_records_(opened.data.flaws) {}

  void run() {
    require_few_bad_records();
    std::vector<std::string> splits;
    if (opened_.data.training) splits.push_back(pack(opened_.data.training, "train"));
    if (opened_.data.validation) splits.push_back(pack(opened_.data.validation, "validation"));
    write_atomically(
        folder_.path() / "_info.json",
        fmt::format(
            "{{\n\"format_version\": 1,\n\"class_names\": {},\n\"splits\": {{\n{}\n}}\n}}\n",
            json_strings(opened_.data.classes.names), join(splits, ",\n")));
    folder_.publish();
    print_now(summary_ + fmt::format("Bad records: {}\n", bad_records_.count()));
  }

 private:
  // Returns its entry in _info.json, which has the form that timm reads.
  std::string pack(const SharedDataset& split, const std::string& name) {
    const Index most_bytes = opened_.settings.integer("shard_size_mb") << 20;
    const Index shorter_side = opened_.settings.integer("shorter_side");
    std::optional<TarWriter> shard;
    std::vector<std::string> files;
    std::vector<Index> lengths;
    Index written = 0;
    const auto write = [&](const StoredImage& image, Index label) {
      if (!shard || shard->size() + std::ssize(image.bytes) > most_bytes) {
        if (shard) shard->finish();
        shard.emplace(folder_.path() /
                      files.emplace_back(fmt::format("{}-{:06}.tar", name, files.size())));
        lengths.push_back(0);
      }
      shard->add(fmt::format("{:09}.{}", written, is_png(image.bytes) ? "png" : "jpg"),
                 image.bytes);
      shard->add(fmt::format("{:09}.cls", written++), std::to_string(label));
      ++lengths.back();
    };

    Progress progress(fmt::format("packing the {} split", name), split->size());
    const Itinerary one_epoch =
        training_itinerary(*split, kSliceSize, {kSliceSize}, opened_.input.seed, {},
                           ceil_div(split->size(), kSliceSize));
    inspect(split, one_epoch, opened_.input.read_ahead_bytes, [&](ReadAhead::Slice& slice) {
      parallel_tasks(std::ssize(slice.images),
                     [&](Index n) { prepare(slice.images[n], shorter_side); });
      for (std::size_t n = 0; n < slice.images.size(); ++n) {
        const Index sample = slice.request.samples[n];
        const StoredImage& image = slice.images[n];
        if (image.fault.empty()) {
          write(image, split->label(sample));
          continue;
        }
        progress.clear();
        bad_records_.add({{name == "train", sample, split->name_of(sample) + " " + image.fault}});
        require_few_bad_records();
      }
      if (stop_was_requested()) throw Failure("stopped on request. No shard was kept");
      progress.show(written);
    });
    if (shard) shard->finish();
    summary_ += fmt::format("{}: {} in {}\n", name, count_of(written, "image"),
                            count_of(std::ssize(files), "shard"));
    return fmt::format(
        R"("{0}": {{"name": "{0}", "num_samples": {1}, "filenames": {2}, "shard_lengths": [{3}]}})",
        name, written, json_strings(files), join(lengths, ","));
  }

  void require_few_bad_records() const {
    const Index limit = opened_.input.bad_record_limit(opened_.data);
    if (bad_records_.count() <= limit) return;
    throw BadInput(
        "the data has more than {}, so no shard was kept. Repair them, or raise --max_bad_records",
        count_of(limit, "bad record"));
  }

  const OpenedData& opened_;
  DraftFolder folder_;
  BadRecords bad_records_;
  std::string summary_;
};

}  // namespace

void pack_data(const OpenedData& opened) { Packer(opened).run(); }

}  // namespace trainerd
