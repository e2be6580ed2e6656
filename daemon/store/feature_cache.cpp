#include "daemon/store/feature_cache.h"

#include <set>

#include "base/checksum.h"
#include "base/log.h"
#include "base/nfs.h"
#include "base/text.h"
#include "models/io/weights.h"
#include "models/plan/inference.h"

namespace trainerd::store {
namespace {

constexpr const char* kFeatureFormatVersion = "1";
constexpr std::string_view kPartPrefix = "part-";

std::string checksum_of(std::span<const FeatureCache::Hash> hashes, std::span<const float> values) {
  return fmt::format("{:08x}", crc32c(std::as_bytes(values), crc32c(std::as_bytes(hashes))));
}

// The user may keep files of their own in a folder of this name.
std::vector<Path> parts_in(const TrainFolder& folder) {
  revalidate(folder.features());
  std::vector<Path> files = entries_of(folder.features());
  std::erase_if(files, [](const Path& file) {
    return !file.filename().native().starts_with(kPartPrefix) || file.extension() != ".safetensors";
  });
  return files;
}

}  // namespace

FeatureCache::Key FeatureCache::Key::of(const Model& model, Value output,
                                        std::span<const float> state, std::string description,
                                        std::string arithmetic) {
  description += fmt::format("{} {}", shape_text(model.input()), output);
  // Fusion reorders the layers, but not the tensors.
  std::set<Index> tensors;
  const Model backbone = cut_after(model, output);
  for (const Node& node : backbone.nodes)
    tensors.insert(node.parameters.begin(), node.parameters.end());
  for (const Index index : tensors) {
    const Parameter& tensor = model.tensors[index];
    description +=
        fmt::format("{} {}", tensor.name, crc64(std::as_bytes(part(state, tensor.range()))));
  }
  return {short_digest(description), std::move(arithmetic), model.shapes[output].sample_size()};
}

std::span<const float> FeatureCache::find(Hash image) const {
  const auto row = rows_.find(image);
  if (row == rows_.end()) return {};
  return std::span(values_).subspan(row->second * width(), width());
}

void FeatureCache::add(Hash image, std::span<const float> features) {
  if (!rows_.try_emplace(image, std::ssize(hashes_)).second) return;
  hashes_.push_back(image);
  values_.insert(values_.end(), features.begin(), features.end());
}

void FeatureCache::load(const TrainFolder& folder) {
  std::string reason;
  for (const Path& file : parts_in(folder)) {
    try {
      load_file(file);
      sound_files_.push_back(file);
    } catch (const Error& error) {
      reason = error.what();
    }
  }
  saved_rows_ = std::ssize(hashes_);
  if (!reason.empty()) log_info("not using some cached features, because " + reason);
}

void FeatureCache::load_file(const Path& path) {
  SafetensorsReader file(path);
  Metadata about = file.metadata();
  if (about["format_version"] != kFeatureFormatVersion || about["network"] != key_.network)
    throw Failure("{} is from other weights or another input", path.string());
  if (!key_.arithmetic.empty() && about["arithmetic"] != key_.arithmetic)
    throw Failure("{} is from another device or precision", path.string());
  const auto& entries = file.entries();
  std::vector<Hash> hashes(entries.size() == 2 ? entries[0].bytes.size() / sizeof(Hash) : 0);
  if (hashes.empty() || entries[1].bytes.size() != std::ssize(hashes) * width() * kFloatBytes)
    throw Failure("{} is damaged", path.string());
  std::vector<float> values(hashes.size() * width());
  file.read_bytes(entries[0].bytes.begin, std::as_writable_bytes(std::span(hashes)));
  file.read_bytes(entries[1].bytes.begin, std::as_writable_bytes(std::span(values)));
  if (about["checksum"] != checksum_of(hashes, values))
    throw Failure("{} is damaged", path.string());
  for (Index row = 0; row < std::ssize(hashes); ++row)
    add(hashes[row], std::span(values).subspan(row * width(), width()));
}

void FeatureCache::save_new(const TrainFolder& folder) {
  if (saved_rows_ == std::ssize(hashes_)) return;
  write(folder, std::span(hashes_).subspan(saved_rows_),
        std::span(values_).subspan(saved_rows_ * width()));
  saved_rows_ = std::ssize(hashes_);
}

void FeatureCache::save_only(const TrainFolder& folder, std::vector<Hash> images) const {
  std::ranges::sort(images);
  images.erase(std::unique(images.begin(), images.end()), images.end());
  const Path kept = path_for(folder, images);
  if (std::ranges::count(sound_files_, kept) == 0) {
    std::vector<float> values;
    values.reserve(images.size() * width());
    for (const Hash image : images) std::ranges::copy(find(image), std::back_inserter(values));
    write(folder, images, values);
  }
  for (const Path& file : parts_in(folder)) {
    std::error_code ignored;
    if (file != kept) std::filesystem::remove(file, ignored);
  }
}

Path FeatureCache::path_for(const TrainFolder& folder, std::span<const Hash> images) const {
  return folder.features() /
         fmt::format("{}{:016x}.safetensors", kPartPrefix, crc64(std::as_bytes(images)));
}

void FeatureCache::write(const TrainFolder& folder, std::span<const Hash> images,
                         std::span<const float> values) const {
  std::error_code ignored;  // The write reports why it fails.
  std::filesystem::create_directory(folder.features(), ignored);
  const std::array<TensorView, 2> tensors{
      {{"hashes", {std::ssize(images)}, std::as_bytes(images), "I64"},
       {"features", {std::ssize(images), width()}, std::as_bytes(values)}}};
  folder.publish(path_for(folder, images), [&](const Path& draft) {
    write_safetensors(draft, tensors,
                      {{"format_version", kFeatureFormatVersion},
                       {"network", key_.network},
                       {"arithmetic", key_.arithmetic},
                       {"checksum", checksum_of(images, values)}});
  });
}

}  // namespace trainerd::store
