#include "data/formats/idx.h"

#include <algorithm>
#include <array>

#include "base/checksum.h"
#include "base/error.h"
#include "base/text.h"
#include "data/formats/idx_file.h"

namespace trainerd::inline data {
namespace {

class IdxDataset final : public InMemoryDataset {
 public:
  IdxDataset(const IdxPair& paths, Index max_bytes, const Path& mmap_folder)
      : labels_(read_idx_file(paths.labels, max_bytes)),
        images_(read_idx_file(paths.images, max_bytes, mmap_folder)) {
    const std::vector<Index>& dims = images_.dims;
    const bool has_channels = dims.size() == 4 && dims[3] <= 4;
    if ((dims.size() != 3 && !has_channels) || images_.values().empty()) {
      throw BadInput(
          "{} has the shape [{}], but images must be [count, height, width] or [count, height, "
          "width, channels], with no dimension of 0",
          images_.path.string(), join(dims, ", "));
    }
    if (labels_.dims.size() != 1) {
      throw BadInput("{} has the shape [{}], but labels must be one-dimensional",
                     labels_.path.string(), join(labels_.dims, ", "));
    }
    if (labels_.dims[0] != dims[0]) {
      throw BadInput("{} has {} images, but {} has {} labels. Download both again",
                     images_.path.string(), dims[0], labels_.path.string(), labels_.dims[0]);
    }
    shape_ = {has_channels ? dims[3] : 1, dims[1], dims[2]};
  }

  Index size() const override { return labels_.dims[0]; }
  ImageShape shape() const override { return shape_; }
  std::int32_t label(Index index) const override { return labels_.values()[index]; }
  void copy(Index index, Pixels pixels) const override {
    std::copy_n(&images_.values()[index * shape_.size()], shape_.size(), pixels.begin());
  }

  const IdxFile& labels() const { return labels_; }
  const IdxFile& images() const { return images_; }

 private:
  IdxFile labels_;
  IdxFile images_;
  ImageShape shape_;
};

std::uint32_t checksum(const IdxFile& file) { return crc32c(std::as_bytes(file.values())); }

std::string describe(ImageShape shape) {
  return fmt::format("{}x{}x{}", shape.height, shape.width, shape.channels);
}

// IDX does not store the number of classes, so they end at the highest label that is no outlier. An
// outlier is far rarer than the other labels, or is rare and separated from them by a gap.
Index count_classes(const IdxFile& labels) {
  std::array<Index, 256> counts{};
  for (const std::uint8_t label : labels.values()) ++counts[label];
  std::vector<Index> used;
  for (Index label = 0; label < std::ssize(counts); ++label) {
    if (counts[label] > 0) used.push_back(label);
  }
  // Class sizes are averaged over samples, so that many outliers cannot pull the mean down.
  Index typical = 0;
  for (const Index count : counts) typical += count * count;
  typical /= std::ssize(labels.values());

  for (; used.size() > 1; used.pop_back()) {
    const Index count = counts[used.back()];
    const Index gap = used.back() - used[used.size() - 2] - 1;
    const bool is_outlier = count * 50 <= typical || (gap > 0 && count * 5 <= typical) ||
                            (gap > std::max<Index>(std::ssize(used), 16) && count == 1);
    if (!is_outlier) break;
  }
  return used.back() + 1;
}

void check_labels(const IdxFile& labels, Index classes) {
  const auto values = labels.values();
  const auto bad = std::ranges::find_if(values, [&](Index v) { return v >= classes; });
  if (bad == values.end()) return;
  const Index sample = bad - values.begin();
  throw BadInput(
      "{}: the label {} of sample {} (offset {}) is out of range: the classes are 0 to {}. Repair "
      "the file or, if that label is right, set --num_classes",
      labels.path.string(), *bad, sample, labels.offset_of(sample), classes - 1);
}

// Fashion-MNIST has MNIST's file names, so only the checksum of its labels identifies it.
bool is_fashion_mnist(const IdxFile& labels) {
  constexpr std::uint32_t kTrainingLabels = 0x0047F202;
  constexpr std::uint32_t kTestLabels = 0xE898E67E;
  const std::uint32_t sum = checksum(labels);
  return sum == kTrainingLabels || sum == kTestLabels;
}

}  // namespace

Data open_idx_data(const IdxSet& set, const IdxOptions& options) {
  const std::optional<IdxPair>& needed = options.validation_only ? set.validation : set.training;
  if (!needed) {
    throw BadInput("{} is missing {}-images-idx3-ubyte and its labels", set.path.string(),
                   options.validation_only ? "t10k" : "train");
  }
  auto main = std::make_unique<IdxDataset>(*needed, options.max_bytes, options.mmap_folder);
  const Index classes = options.classes > 0 ? options.classes : count_classes(main->labels());
  check_labels(main->labels(), classes);

  Data data;
  data.name = needed->images.parent_path().filename().string();
  data.format = "IDX";
  data.common_shape = main->shape();
  data.is_in_memory = true;
  data.classes = ClassMap::numbered(classes);
  if (classes == 10 && is_fashion_mnist(main->labels())) {
    data.name = "fashion-mnist";
    data.classes.names = {"T-shirt/top", "Trouser", "Pullover", "Dress", "Coat",
                          "Sandal",      "Shirt",   "Sneaker",  "Bag",   "Ankle boot"};
  }
  data.fingerprint =
      fmt::format("{} images of {} with checksum {:08x}{:08x}", main->size(),
                  describe(main->shape()), checksum(main->images()), checksum(main->labels()));

  if (set.validation && !options.validation_only) {
    const Index left =
        options.max_bytes - (main->images().is_mapped ? 0 : std::ssize(main->images().values()));
    auto validation = std::make_unique<IdxDataset>(*set.validation, left, options.mmap_folder);
    check_labels(validation->labels(), classes);
    if (validation->shape() != main->shape()) {
      throw BadInput("{} has images of {}, but {} has images of {}",
                     set.validation->images.string(), describe(validation->shape()),
                     needed->images.string(), describe(main->shape()));
    }
    data.validation = std::move(validation);
  }
  (options.validation_only ? data.validation : data.training) = std::move(main);
  return data;
}

}  // namespace trainerd::inline data
