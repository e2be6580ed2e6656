#include "daemon/cli/image_files.h"

#include "base/log.h"
#include "base/text.h"
#include "data/formats/id_table.h"

namespace trainerd::cli {

ImageFiles::ImageFiles(const config::ImageOperands& operands) {
  for (const Path path : operands.paths) {
    std::error_code error;
    const std::filesystem::file_status status = std::filesystem::status(path, error);
    if (error) throw BadInput("cannot read {}: {}", printable(path.native()), error.message());
    const Index before = size();
    if (is_directory(status)) {
      std::set<Path> seen;
      add_folder(path, seen);
    } else if (is_named_like_table(path.native())) {
      add_table(path, operands);
    } else {
      add_file(path);
    }
    if (size() == before) throw BadInput("{} has no image files", printable(path.native()));
  }
  if (!has_table_ && (operands.image_root || !operands.path_column.empty()))
    throw BadInput("--image_root and --path_column are for a table of ids, and none is named");
}

void ImageFiles::add_table(const Path& path, const config::ImageOperands& operands) {
  const IdTable table =
      IdTable::read(path, {.image_root = operands.image_root, .path_column = operands.path_column});
  if (!table.heading.empty()) id_heading_ = table.heading;
  has_table_ = true;
  ids_.insert(ids_.end(), table.ids.begin(), table.ids.end());
  paths_.insert(paths_.end(), table.paths.begin(), table.paths.end());
  log_info(fmt::format("{} names {}, such as {}", printable(path.native()),
                       count_of(std::ssize(table.ids), "image"),
                       printable(table.paths[0].native())));
}

void ImageFiles::add_folder(const Path& folder, std::set<Path>& seen) {
  std::error_code error;
  if (!seen.insert(canonical(folder, error)).second) return;
  const std::vector<Path> entries = entries_of(folder, error);
  if (error) throw BadInput("cannot read {}: {}", printable(folder.native()), error.message());
  for (const Path& entry : entries) {
    const std::string name = entry.filename();
    if (name.starts_with('.') || name == "__MACOSX") continue;
    if (is_directory(entry, error)) {
      add_folder(entry, seen);
    } else if (is_named_like_image(name) && !is_other(entry, error)) {
      add_file(entry);
    }
  }
}

void ImageFiles::add_file(const Path& path) {
  paths_.push_back(path);
  ids_.push_back(path);
}

void ImageFiles::prepare_for(const TrainedModel& trained) {
  const config::InputOptions& input = trained.config.input;
  pixel_options_ = input.data.pixels;
  if (const std::optional<double> ratio = typical_aspect_ratio())
    input.warn_if_crop_drops_most(*ratio, trained.input());
}

void ImageFiles::report(const std::vector<BadSample>& bad) const {
  if (bad.empty()) return;
  if (size() == 1) throw BadInput("{}", printable(bad[0].message));
  for (const BadSample& sample : bad) log_warning(printable(sample.message));
  throw BadInput("{} of the {} images could not be read", bad.size(), size());
}

// Returns the median width over height of a few images. A pipe is left out, as it reads only once.
std::optional<double> ImageFiles::typical_aspect_ratio() const {
  constexpr Index kProbes = 9;
  const Index count = std::min(kProbes, size());
  std::vector<double> ratios;
  for (Index probe = 0; probe < count; ++probe) {
    const Index index = probe * size() / count;
    if (std::error_code ignored; !is_regular_file(paths_[index], ignored)) continue;
    try {
      const ImageShape shape = upright_shape(*open_image(read(std::span(&index, 1))[0]));
      ratios.push_back(static_cast<double>(shape.width) / static_cast<double>(shape.height));
    } catch (const BadRecord&) {
      continue;  // The loader will meet the same error and report it.
    }
  }
  std::ranges::sort(ratios);
  return ratios.empty() ? std::nullopt : std::optional(ratios[ratios.size() / 2]);
}

std::vector<StoredImage> ImageFiles::read(std::span<const Index> samples) const {
  std::vector<StoredImage> images;
  for (const Index sample : samples) {
    try {
      images.push_back(
          {.bytes = read_text(paths_[sample], kMaxImageBytes), .pixel_options = pixel_options_});
    } catch (const Failure& failure) {
      images.push_back({"", std::nullopt, fmt::format("was not read: {}", failure.what())});
    }
  }
  return images;
}

}  // namespace trainerd::cli
