#include "data/discovery/splits.h"

#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "base/checksum.h"
#include "base/error.h"
#include "base/random.h"
#include "base/text.h"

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
  std::optional<Index> group(Index index) const override { return parent_->group(indices_[index]); }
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

std::vector<Index> all_of(const Dataset& images) {
  std::vector<Index> samples(images.size());
  std::iota(samples.begin(), samples.end(), 0);
  return samples;
}

std::uint32_t random_key(std::uint32_t identity) {
  return random_block(0, Purpose::holdout, identity, 0, 0)[0];
}

// A stratum is a set of samples that every part should have its share of. Each sample's stratum is
// its class, or its rarest tag, or the quantile of its first column.
std::vector<Index> strata_of(const Data& data, std::span<const Index> samples) {
  const Dataset& images = *data.training;
  std::vector<Index> strata;
  for (const Index sample : samples) strata.push_back(images.label(sample));
  if (data.classes.task.kind == TaskKind::multilabel) {
    const std::vector<Index> counts = data.class_counts(images);
    for (Index& stratum : strata) {
      const std::vector<Index> tags = data.classes_of(static_cast<std::int32_t>(stratum));
      stratum = tags.empty() ? data.classes.size()
                             : std::ranges::min(tags, {}, [&](Index tag) { return counts[tag]; });
    }
  } else if (data.classes.task.kind == TaskKind::regression) {
    const Index quantiles = std::clamp<Index>(std::ssize(samples) / 20, 1, 10);
    std::vector<double> sorted;
    sorted.reserve(strata.size());
    for (const Index label : strata) sorted.push_back(data.targets->row(label)[0]);
    std::ranges::sort(sorted);
    for (Index& stratum : strata) {
      const Index below =
          std::ranges::lower_bound(sorted, data.targets->row(stratum)[0]) - sorted.begin();
      stratum = below * quantiles / std::ssize(sorted);
    }
  }
  return strata;
}

// This returns the positions in `samples` of each stratum's members, in a random order.
std::vector<std::vector<Index>> shuffled_strata(const Data& data, std::span<const Index> samples) {
  const std::vector<Index> strata = strata_of(data, samples);
  std::vector<std::vector<std::pair<std::uint32_t, Index>>> keyed(std::ranges::max(strata) + 1);
  for (Index i = 0; i < std::ssize(samples); ++i)
    keyed[strata[i]].emplace_back(random_key(data.training->identity(samples[i])), i);
  std::vector<std::vector<Index>> members;
  for (auto& stratum : keyed) {
    std::ranges::sort(stratum);
    members.emplace_back();
    for (const auto& [key, position] : stratum) members.back().push_back(position);
  }
  return members;
}

struct Group {
  Index id = 0;
  std::uint32_t key = 0;
  std::vector<Index> positions;
  std::map<Index, double> strata;  // This counts its samples in each stratum.
};

// The largest group comes first.
std::vector<Group> groups_of(const Data& data, std::span<const Index> samples) {
  const std::vector<Index> strata = strata_of(data, samples);
  std::vector<Group> groups(data.group_names.size());
  for (Index i = 0; i < std::ssize(samples); ++i) {
    const Index id = data.training->group(samples[i]).value_or(0);
    groups[id].id = id;
    groups[id].positions.push_back(i);
    ++groups[id].strata[strata[i]];
  }
  std::erase_if(groups, [](const Group& group) { return group.positions.empty(); });
  for (Group& group : groups) group.key = random_key(crc32c(bytes_of(data.group_names[group.id])));
  std::ranges::stable_sort(groups, {}, [](const Group& group) {
    return std::pair(-std::ssize(group.positions), group.key);
  });
  return groups;
}

// Each group goes to the part that is furthest from its share of that group's strata and of all
// samples, much as in scikit-learn's StratifiedGroupKFold.
std::vector<int> assign_groups(const Data& data, std::span<const Index> samples,
                               const std::vector<double>& shares) {
  constexpr Index kAllStrata = -1;
  std::vector<Group> groups = groups_of(data, samples);
  std::map<Index, double> totals;
  for (Group& group : groups) {
    group.strata[kAllStrata] = static_cast<double>(group.positions.size());
    for (const auto& [stratum, count] : group.strata) totals[stratum] += count;
  }
  std::vector<std::map<Index, double>> taken(shares.size());
  std::vector<int> candidates(shares.size());
  std::iota(candidates.begin(), candidates.end(), 0);
  std::vector<int> parts(samples.size());
  Index groups_left = std::ssize(groups);
  for (const Group& group : groups) {
    const auto is_filled = [&](int part) { return taken[part][kAllStrata] > 0; };
    // The last groups go to parts that would otherwise stay empty.
    if (groups_left-- <= std::ssize(candidates) - std::ranges::count_if(candidates, is_filled))
      std::erase_if(candidates, is_filled);
    const int part = std::ranges::min(candidates, {}, [&](int candidate) {
      double fullness = 0;
      for (const auto& [stratum, count] : group.strata)
        fullness +=
            count * (taken[candidate][stratum] + count / 2) / (shares[candidate] * totals[stratum]);
      return fullness;
    });
    for (const auto& [stratum, count] : group.strata) taken[part][stratum] += count;
    for (const Index position : group.positions) parts[position] = part;
  }
  return parts;
}

bool split_off(Data& data, const std::vector<int>& parts, int validation_part) {
  std::vector<std::uint32_t> kept;
  std::vector<std::uint32_t> held_out;
  for (std::uint32_t i = 0; i < parts.size(); ++i)
    (parts[i] == validation_part ? held_out : kept).push_back(i);
  if (held_out.empty()) return false;
  const SharedDataset parent = data.training;
  data.training = std::make_shared<Subset>(parent, std::move(kept));
  data.validation = std::make_shared<Subset>(parent, std::move(held_out));
  return true;
}

std::optional<std::string> warning_of_large_group(const Data& data, const Group& largest,
                                                  int folds) {
  const Index share = ceil_div(data.training->size(), folds);
  if (std::ssize(largest.positions) <= share) return std::nullopt;
  return fmt::format(
      "the group '{}' has {}, which is more than a fold's share of {}. It stays whole, so the "
      "folds "
      "differ in size",
      printable(data.group_names[largest.id]), count_of(std::ssize(largest.positions), "image"),
      share);
}

std::optional<std::string> warning_of_missing_classes(const Data& data, int folds) {
  if (data.classes.task.kind == TaskKind::regression) return std::nullopt;
  const std::vector<int> assigned = assign_folds(data, all_of(*data.training), folds);
  std::vector<std::set<int>> folds_with(data.classes.size());
  for (Index i = 0; i < std::ssize(assigned); ++i) {
    for (const Index c : data.classes_of(data.training->label(i)))
      folds_with[c].insert(assigned[i]);
  }
  const auto is_missing = [&](const std::set<int>& own) {
    return !own.empty() && std::ssize(own) < folds;
  };
  const auto first = std::ranges::find_if(folds_with, is_missing);
  if (first == folds_with.end()) return std::nullopt;
  int fold = 0;
  while (first->contains(fold)) ++fold;
  const Index others = std::ranges::count_if(folds_with, is_missing) - 1;
  return fmt::format(
      "fold {} has no sample of '{}', which is in only {} of the {} folds{}. Such a fold's score "
      "says "
      "nothing about it. Use fewer --folds, or add images",
      fold + 1, printable(data.classes.names[first - folds_with.begin()]), first->size(), folds,
      others > 0 ? fmt::format(", and {} more are missing from some fold", others) : "");
}

}  // namespace

bool hold_out(Data& data, double fraction) {
  const std::vector<Index> samples = all_of(*data.training);
  if (!data.group_names.empty())
    return groups_of(data, samples).size() > 1 &&
           split_off(data, assign_groups(data, samples, {1 - fraction, fraction}), 1);
  std::vector<int> parts(samples.size());
  for (const std::vector<Index>& members : shuffled_strata(data, samples)) {
    const Index count = std::ssize(members);
    // Each stratum keeps at least one training sample.
    const Index wanted =
        std::min<Index>(std::llround(fraction * static_cast<double>(count)), count - 1);
    for (Index i = 0; i < wanted; ++i) parts[members[i]] = 1;
  }
  return split_off(data, parts, 1);
}

void hold_out_fold(Data& data, int folds, int fold) {
  ensure(split_off(data, assign_folds(data, all_of(*data.training), folds), fold),
         "the folds were checked");
}

std::vector<int> assign_folds(const Data& data, std::span<const Index> samples, int folds) {
  if (!data.group_names.empty())
    return assign_groups(data, samples, std::vector(folds, 1.0 / folds));
  std::vector<int> assigned(samples.size());
  int next = 0;
  for (const std::vector<Index>& members : shuffled_strata(data, samples)) {
    for (const Index position : members)
      assigned[position] = std::exchange(next, (next + 1) % folds);
  }
  return assigned;
}

std::vector<std::string> check_folds(const Data& data, int folds) {
  const bool has_groups = !data.group_names.empty();
  const std::vector<Group> groups =
      has_groups ? groups_of(data, all_of(*data.training)) : std::vector<Group>();
  const Index units = has_groups ? std::ssize(groups) : data.training->size();
  if (units < folds) {
    throw BadInput("--folds={} needs at least as many {}s, but training has {}", folds,
                   has_groups ? "group" : "image", units);
  }
  if (data.classes.task.kind == TaskKind::regression && data.training->size() < 2 * Index{folds})
    throw BadInput("R² needs two images in each fold, so give --folds={} or fewer",
                   data.training->size() / 2);
  std::vector<std::string> warnings;
  for (const auto& warning :
       {has_groups ? warning_of_large_group(data, groups[0], folds) : std::nullopt,
        warning_of_missing_classes(data, folds)}) {
    if (warning) warnings.push_back(*warning);
  }
  return warnings;
}

void require_groups_apart(const Data& data) {
  if (data.group_names.empty() || !data.training || !data.validation) return;
  std::set<Index> in_training;
  for (Index i = 0; i < data.training->size(); ++i)
    in_training.insert(data.training->group(i).value_or(0));
  for (Index i = 0; i < data.validation->size(); ++i) {
    const Index group = data.validation->group(i).value_or(0);
    if (!in_training.contains(group)) continue;
    throw BadInput(
        "the group '{}' is in both the training and the validation split, with images such as {}. "
        "Move it to one of them, or let --validation_fraction make a new split",
        printable(data.group_names[group]), printable(data.validation->name_of(i)));
  }
}

}  // namespace trainerd::inline data
