// ImageFiles are the unlabeled images that `predict` and `embed` are given.
#pragma once

#include <set>

#include "daemon/cli/trained_model.h"
#include "daemon/config/command_config.h"

namespace trainerd::cli {

class ImageFiles final : public Dataset {
 public:
  // Each operand is an image, a folder to search, or a table of ids. This throws BadInput.
  explicit ImageFiles(const config::ImageOperands& operands);

  // This takes the model's options for pixels, and warns if its crop would drop most of each image.
  void prepare_for(const TrainedModel& trained);
  // This logs each image that could not be read, and then throws BadInput if there is any.
  void report(const std::vector<BadSample>& bad) const;

  bool has_table() const { return has_table_; }
  // These are a table's own heading and ids, and otherwise "file" and the paths.
  const std::string& id_heading() const { return id_heading_; }
  const std::string& id_of(Index index) const { return ids_[index]; }

  Index size() const override { return std::ssize(paths_); }
  std::int32_t label(Index /*index*/) const override { return 0; }
  std::string name_of(Index index) const override { return paths_[index]; }
  std::vector<StoredImage> read(std::span<const Index> samples) const override;

 private:
  void add_table(const Path& path, const config::ImageOperands& operands);
  void add_folder(const Path& folder, std::set<Path>& seen);
  void add_file(const Path& path);
  std::optional<double> typical_aspect_ratio() const;

  std::vector<Path> paths_;
  std::vector<std::string> ids_;
  std::string id_heading_ = "file";
  bool has_table_ = false;
  PixelOptions pixel_options_;
};

}  // namespace trainerd::cli
