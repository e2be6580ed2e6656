#include <cmath>

#include "base/error.h"
#include "base/random.h"
#include "data/discovery/index.h"

namespace trainerd::inline data {
namespace {

class Subset final : public Dataset {
 public:
  Subset(SharedDataset parent, std::vector<std::uint32_t> indices)
      : parent_(std::move(parent)), indices_(std::move(indices)) {
    std::sort(indices_.begin(), indices_.end());
  }

  Index size() const override { return std::ssize(indices_); }
  std::int32_t label(Index index) const override { return parent_->label(indices_[index]); }
  std::uint32_t identity(Index index) const override { return parent_->identity(indices_[index]); }
  std::string name_of(Index index) const override { return parent_->name_of(indices_[index]); }
  std::vector<StoredImage> read(std::span<const Index> samples) const override {
    std::vector<Index> in_parent;
    for (const Index index : samples) in_parent.push_back(indices_[index]);
    return parent_->read(in_parent);
  }
  std::optional<Index> gap(Index earlier, Index later) const override {
    return parent_->gap(indices_[earlier], indices_[later]);
  }
  Index stored_bytes(Index index) const override { return parent_->stored_bytes(indices_[index]); }
  const Storage* storage() const override { return parent_->storage(); }
  Index block_bytes() const override { return parent_->block_bytes(); }

 private:
  SharedDataset parent_;
  std::vector<std::uint32_t> indices_;
};

}  // namespace

void hold_out(Data& data, double fraction) {
  const SharedDataset parent = data.training;
  using KeyedSample = std::pair<std::uint32_t, std::uint32_t>;  // The key is random.
  std::vector<std::vector<KeyedSample>> classes(data.classes.size());
  for (Index i = 0; i < parent->size(); ++i) {
    const std::uint32_t key = random_block(0, Purpose::holdout, parent->identity(i), 0, 0)[0];
    classes[parent->label(i)].emplace_back(key, i);
  }
  std::vector<std::uint32_t> kept;
  std::vector<std::uint32_t> held_out;
  for (std::vector<KeyedSample>& samples : classes) {
    std::sort(samples.begin(), samples.end());
    const Index count = std::ssize(samples);
    // Each class keeps at least one training sample.
    const Index wanted =
        std::min<Index>(std::llround(fraction * static_cast<double>(count)), count - 1);
    for (Index i = 0; i < count; ++i) (i < wanted ? held_out : kept).push_back(samples[i].second);
  }
  if (held_out.empty()) {
    throw BadInput(
        "--validation_fraction={} holds out none of the {} samples. Use a larger fraction",
        fraction, parent->size());
  }
  data.training = std::make_shared<Subset>(parent, std::move(kept));
  data.validation = std::make_shared<Subset>(parent, std::move(held_out));
}

}  // namespace trainerd::inline data
