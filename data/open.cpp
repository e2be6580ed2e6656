#include "data/open.h"

#include <map>
#include <utility>
#include <variant>

#include "base/checksum.h"
#include "base/crew.h"
#include "base/log.h"
#include "base/text.h"
#include "data/assemble.h"
#include "data/formats/idx.h"
#include "data/holdout.h"

namespace trainerd {
namespace {

using Use = DataOptions::Use;
using Finding = std::variant<IdxSet, Layout>;

Finding find_data(const SharedStorage& storage, const Path& place) {
  Crew crew(1);
  return storage->await(crew.start([=]() -> Finding {
    if (!storage->stamp(place)) {
      throw BadInput("the data folder {} does not exist. Check --data_dir", place.string());
    }
    if (std::optional<IdxSet> set = find_idx_set(*storage, place)) return *set;
    return find_layout(*storage, place);
  }));
}

// So that they need not be indexed.
void drop_unused_sources(Layout& layout, const DataOptions& options) {
  const auto has = [&](Split split) {
    return std::any_of(layout.sources.begin(), layout.sources.end(),
                       [&](const Source& source) { return source.split == split; });
  };
  const bool has_validation = has(Split::validation);
  const bool needs_training = options.use != Use::validation || !options.known_classes ||
                              options.validation_fraction > 0 ||
                              !(has_validation || has(Split::test));
  std::erase_if(layout.sources, [&](const Source& source) {
    return source.split == Split::test ? has_validation
                                       : source.split == Split::training && !needs_training;
  });
}

void require_same_files(const Layout& layout, const Peers& peers) {
  std::string keys;
  for (const Source& source : layout.sources) keys += source.key();
  const std::vector<std::string> all = peers.share(short_digest(keys));
  peers.together([&] {
    if (all[peers.rank] == all[0]) return;
    throw BadInput("all ranks must have the same data, but {} has other files than rank 0 sees",
                   layout.root.string());
  });
}

// Looks at a few images from all over the set.
std::optional<ImageShape> find_common_shape(const Data& data, Use use) {
  constexpr Index kProbes = 32;
  constexpr Index kMostSide = 128;
  const SharedDataset dataset = data.training ? data.training : data.validation;
  const Index count = std::min(kProbes, dataset->size());
  Crew crew(kProbes / 2);
  std::vector<std::future<ImageShape>> probes;
  probes.reserve(count);
  for (Index i = 0; i < count; ++i) {
    probes.push_back(crew.start([dataset, index = i * dataset->size() / count] {
      const StoredImage image = dataset->read(std::span(&index, 1))[0];
      try {
        return upright_shape(*open_image(image));
      } catch (const BadRecord& fault) {
        throw BadRecord("{} {}", dataset->name_of(index), fault.what());
      }
    }));
  }
  std::map<std::pair<Index, Index>, Index> sizes;
  Index channels = 0;
  Index sound = 0;
  std::string fault;
  for (std::future<ImageShape>& probe : probes) {
    try {
      const ImageShape shape = dataset->storage()->await(probe);
      ++sizes[{shape.height, shape.width}];
      channels = std::max(channels, shape.channels);
      ++sound;
    } catch (const BadRecord& bad) {
      if (fault.empty()) fault = bad.what();
    }
  }
  if (sound == 0 && use != Use::inspection)
    throw BadInput("none of {} tried can be read: {}", count_of(count, "image"), fault);
  for (const auto& [size, alike] : sizes) {
    if (4 * alike > 3 * sound && std::max(size.first, size.second) <= kMostSide) {
      return ImageShape{channels, size.first, size.second};
    }
  }
  return std::nullopt;
}

// It covers all that the sample order depends on.
std::string fingerprint_of(const Dataset& dataset) {
  constexpr Index kPieceLength = 4096;
  const Index block_bytes = dataset.block_bytes();
  std::uint32_t checksum = crc32c(std::as_bytes(std::span(&block_bytes, 1)));
  std::vector<std::uint32_t> words;
  for (Index begin = 0; begin < dataset.size(); begin += kPieceLength, words.clear()) {
    for (Index i = begin; i < std::min(begin + kPieceLength, dataset.size()); ++i) {
      words.insert(words.end(),
                   {dataset.identity(i), static_cast<std::uint32_t>(dataset.label(i))});
    }
    checksum = crc32c(bytes_of(words), checksum);
  }
  return fmt::format("{} images with checksum {:08x}", dataset.size(), checksum);
}

void arrange_splits(Data& data, const DataOptions& options) {
  if (!data.training && options.use == Use::training) {
    log_warning("the data has no training split, so the run trains on its only one");
    data.training = std::exchange(data.validation, nullptr);
  }
  if (data.training && options.validation_fraction > 0) hold_out(data, options.validation_fraction);
  if (options.use != Use::validation) return;
  if (!data.validation) log_warning("the data has no validation split, so all of it is validated");
  if (!data.validation) data.validation = data.training;
  data.training = nullptr;
}

}  // namespace

Data open_data(const DataOptions& options, const Peers& peers) {
  const auto storage = std::make_shared<const Storage>(options.storage);
  Finding finding;
  Data data;
  peers.together([&] {
    finding = find_data(storage, options.place);
    const auto* set = std::get_if<IdxSet>(&finding);
    if (set == nullptr) return;
    const bool skips_training = options.use == Use::validation && options.validation_fraction == 0;
    data = open_idx_data(
        *set, {options.classes, options.most_held_bytes, skips_training, options.index_folder});
    arrange_splits(data, options);
  });
  auto* layout = std::get_if<Layout>(&finding);
  if (layout != nullptr) drop_unused_sources(*layout, options);
  require_same_files(layout != nullptr ? *layout : Layout{options.place}, peers);
  if (layout == nullptr) return data;

  for (const std::string& notice : layout->notices) log_warning(notice);
  DataIndex index = build_index(storage, *layout, options.index_folder, peers);
  peers.together([&] {
    data = assemble(storage, *layout, std::move(index), options);
    arrange_splits(data, options);
    data.fingerprint = fingerprint_of(data.main());
    data.common_shape = find_common_shape(data, options.use);
  });
  return data;
}

std::vector<Index> class_counts(const Dataset& dataset, Index classes) {
  std::vector<Index> counts(classes);
  for (Index i = 0; i < dataset.size(); ++i) ++counts[dataset.label(i)];
  return counts;
}

}  // namespace trainerd
