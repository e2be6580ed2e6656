// `trainerd data pack` rewrites a data set as shuffled WebDataset shards.

#include <fmt/ranges.h>
#include <unistd.h>

#include "base/console.h"
#include "base/json.h"
#include "base/log.h"
#include "base/parallel.h"
#include "base/task_progress.h"
#include "base/text.h"
#include "daemon/cli/data/opened_data.h"
#include "daemon/launch/signals.h"
#include "data/discovery/inspect.h"
#include "data/formats/tar_writer.h"
#include "data/formats/webdataset.h"

namespace trainerd::cli {
namespace {

namespace fs = std::filesystem;

constexpr Index kPackedAtOnce = 256;
constexpr int kJpegQuality = 90;

// The shards stay hidden until all are written, so that a part cannot pass for the whole.
class DraftFolder {
 public:
  explicit DraftFolder(Path target) : target_(std::move(target)) {
    std::error_code error;
    for (const Path& entry : entries_of(target_)) {
      if (is_junk_name(entry.filename().native())) continue;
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

// A Conversion says what packing took from an image that it encoded anew.
struct Conversion {
  bool removed_alpha = false;
  bool reduced_16_bits = false;
};

// Shrinks a large image, encodes raw pixels, and applies --background and --pixel_range. Any other
// file keeps its bytes.
Conversion prepare(StoredImage& image, Index shorter_side) {
  if (!image.error.empty()) return {};
  const std::unique_ptr<ImageReader> reader = open_image(image);
  ImageShape shape = upright_shape(*reader);
  const Index side = std::min(shape.height, shape.width);
  const bool shrinks = shorter_side > 0 && side > shorter_side;
  const Conversion conversion{reader->has_alpha(), reader->is_16_bit()};
  const bool has_options = (conversion.removed_alpha && image.pixel_options.background) ||
                           (conversion.reduced_16_bits && image.pixel_options.range);
  if (!shrinks && !image.raw_shape && !has_options) return {};
  for (Index* length : {&shape.height, &shape.width}) {
    if (shrinks) *length = (*length * shorter_side + side / 2) / side;
  }
  const std::vector<std::uint8_t> pixels = decode_whole(*reader, shape);
  const bool suits_jpeg = shrinks && (shape.channels == 1 || shape.channels == 3);
  image.bytes = suits_jpeg ? encode_jpeg(shape, pixels, kJpegQuality) : encode_png(shape, pixels);
  return conversion;
}

// Returns the field and the content of the member that holds a sample's label.
std::pair<const char*, std::string> label_member(const Data& data, std::int32_t label) {
  if (!data.targets) return {"cls", std::to_string(label)};
  if (data.classes.task.kind == TaskKind::regression)
    return {kValuesField, fmt::format("[{}]", fmt::join(data.targets->row(label), ", "))};
  std::vector<std::string> tags;
  for (const Index tag : data.classes_of(label)) tags.push_back(data.classes.names[tag]);
  return {kTagsField, json_strings(tags)};
}

class Packer {
 public:
  Packer(const config::PackConfig& config, const OpenedData& opened)
      : config_(config),
        opened_(opened),
        folder_(config.output_dir),
        bad_records_(opened.data.index_errors) {}

  void run() {
    require_few_bad_records();
    std::vector<std::string> splits;
    if (opened_.data.training) splits.push_back(pack(opened_.data.training, "train"));
    if (opened_.data.validation) splits.push_back(pack(opened_.data.validation, "validation"));
    // Version 2 adds the other tasks, so a pack of classes is still written as version 1.
    const TaskInfo& task = opened_.data.classes.task;
    const std::string version =
        task.is_classification() ? "1" : fmt::format("2,\n\"task\": \"{}\"", name_of(task.kind));
    write_atomically(
        folder_.path() / "_info.json",
        fmt::format(
            "{{\n\"format_version\": {},\n\"class_names\": {},\n\"splits\": {{\n{}\n}}\n}}\n",
            version, json_strings(opened_.data.classes.names), join(splits, ",\n")));
    folder_.publish();
    report_conversions();
    print_now(summary_ + fmt::format("Bad records: {}\n", bad_records_.count()));
  }

 private:
  // Returns its entry in _info.json, which has the form that timm reads.
  std::string pack(const SharedDataset& split, const std::string& name) {
    std::optional<TarWriter> shard;
    std::vector<std::string> files;
    std::vector<Index> lengths;
    Index written = 0;
    const auto write = [&](const StoredImage& image, std::int32_t label) {
      if (!shard || shard->size() + std::ssize(image.bytes) > config_.shard_bytes) {
        if (shard) shard->finish();
        shard.emplace(folder_.path() /
                      files.emplace_back(fmt::format("{}-{:06}.tar", name, files.size())));
        lengths.push_back(0);
      }
      shard->add(fmt::format("{:09}.{}", written, image_extension(image.bytes)), image.bytes);
      const auto [field, text] = label_member(opened_.data, label);
      shard->add(fmt::format("{:09}.{}", written++, field), text);
      ++lengths.back();
    };

    TaskProgress progress(fmt::format("packing the {} split", name), split->size());
    const BatchSampler one_epoch =
        training_sampler(*split, kPackedAtOnce, {kPackedAtOnce}, opened_.config.input.seed, {},
                         ceil_div(split->size(), kPackedAtOnce));
    inspect(split, one_epoch, opened_.config.input.read_ahead_bytes, [&](ReadAhead::Slice& slice) {
      std::vector<Conversion> conversions(slice.images.size());
      parallel_tasks(std::ssize(slice.images), [&](Index n) {
        conversions[n] = prepare(slice.images[n], config_.shorter_side);
      });
      without_alpha_ += std::ranges::count(conversions, true, &Conversion::removed_alpha);
      without_16_bits_ += std::ranges::count(conversions, true, &Conversion::reduced_16_bits);
      for (std::size_t n = 0; n < slice.images.size(); ++n) {
        const Index sample = slice.request.samples[n];
        const StoredImage& image = slice.images[n];
        if (image.error.empty()) {
          write(image, split->label(sample));
          continue;
        }
        progress.clear();
        bad_records_.add({{name == "train", sample, split->name_of(sample) + " " + image.error}});
        require_few_bad_records();
      }
      if (launch::stop_was_requested()) throw Failure("stopped on request. No shard was kept");
      progress.show(written);
    });
    if (shard) shard->finish();
    summary_ += fmt::format("{}: {} in {}\n", name, count_of(written, "image"),
                            count_of(std::ssize(files), "shard"));
    return fmt::format(
        R"("{0}": {{"name": "{0}", "num_samples": {1}, "filenames": {2}, "shard_lengths": [{3}]}})",
        name, written, json_strings(files), join(lengths, ","));
  }

  // The shards cannot tell a later run what was done to their pixels, so the user must be told.
  void report_conversions() {
    const auto report = [&](Index count, bool is_given, std::string_view flag,
                            std::string_view loss) {
      if (count == 0) return;
      if (!is_given) {
        return log_warning(fmt::format(
            "{} lost {}, so {} has no effect on the shards. If you need it, pack again with it",
            count_of(count, "image"), loss, flag));
      }
      summary_ += fmt::format(
          "Applied {} to {}. Give it for training too, so that `predict` applies it to new "
          "images\n",
          flag, count_of(count, "image"));
    };
    const PixelOptions& options = opened_.config.input.data.pixels;
    report(without_alpha_, options.background.has_value(), "--background", "an alpha channel");
    report(without_16_bits_, options.range.has_value(), "--pixel_range", "8 of 16 bits");
  }

  void require_few_bad_records() const {
    const Index limit = opened_.config.input.bad_record_limit(opened_.data);
    if (bad_records_.count() <= limit) return;
    throw BadInput(
        "the data has more than {}, so no shard was kept. Repair them, or raise --max_bad_records",
        count_of(limit, "bad record"));
  }

  const config::PackConfig& config_;
  const OpenedData& opened_;
  DraftFolder folder_;
  BadRecords bad_records_;
  Index without_alpha_ = 0;
  Index without_16_bits_ = 0;
  std::string summary_;
};

}  // namespace

ExitStatus pack_data(const config::PackConfig& config, const Process& process) {
  const OpenedData opened(config.data, process);
  if (!opened.data.group_names.empty() && process.rendezvous.exchange().is_chief())
    log_warning(
        "shards do not record groups, so a later split or --folds of this pack divides them");
  if (process.rendezvous.exchange().is_chief()) Packer(config, opened).run();
  return ExitStatus::done;
}

}  // namespace trainerd::cli
