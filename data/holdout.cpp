#include "data/holdout.h"

#include <cmath>

#include "base/error.h"
#include "base/random.h"

namespace trainerd {
namespace {

class Subset final : public Dataset {
 public:
  Subset(SharedDataset whole, std::vector<std::uint32_t> members)
      : whole_(std::move(whole)), members_(std::move(members)) {
    std::sort(members_.begin(), members_.end());
  }

  Index size() const override { return std::ssize(members_); }
  std::int32_t label(Index index) const override { return whole_->label(members_[index]); }
  std::uint32_t identity(Index index) const override { return whole_->identity(members_[index]); }
  std::string name_of(Index index) const override { return whole_->name_of(members_[index]); }
  std::vector<StoredImage> read(std::span<const Index> samples) const override {
    std::vector<Index> in_whole;
    for (const Index index : samples) in_whole.push_back(members_[index]);
    return whole_->read(in_whole);
  }
  std::optional<Index> gap(Index earlier, Index later) const override {
    return whole_->gap(members_[earlier], members_[later]);
  }
  Index stored_bytes(Index index) const override { return whole_->stored_bytes(members_[index]); }
  const Storage* storage() const override { return whole_->storage(); }
  Index block_bytes() const override { return whole_->block_bytes(); }

 private:
  SharedDataset whole_;
  std::vector<std::uint32_t> members_;
};

}  // namespace

void hold_out(Data& data, double share) {
  const SharedDataset whole = data.training;
  using Lot = std::pair<std::uint32_t, std::uint32_t>;  // A draw, and its sample.
  std::vector<std::vector<Lot>> classes(data.classes.size());
  for (Index i = 0; i < whole->size(); ++i) {
    const std::uint32_t draw = random_block(0, Purpose::holdout, whole->identity(i), 0, 0)[0];
    classes[whole->label(i)].emplace_back(draw, i);
  }
  std::vector<std::uint32_t> kept;
  std::vector<std::uint32_t> held;
  for (std::vector<Lot>& lots : classes) {
    std::sort(lots.begin(), lots.end());
    const Index count = std::ssize(lots);
    // Training keeps at least one.
    const Index wanted =
        std::min<Index>(std::llround(share * static_cast<double>(count)), count - 1);
    for (Index i = 0; i < count; ++i) (i < wanted ? held : kept).push_back(lots[i].second);
  }
  if (held.empty()) {
    throw BadInput("--validation_fraction={} holds out none of the {} samples. Raise it", share,
                   whole->size());
  }
  data.training = std::make_shared<Subset>(whole, std::move(kept));
  data.validation = std::make_shared<Subset>(whole, std::move(held));
}

}  // namespace trainerd
