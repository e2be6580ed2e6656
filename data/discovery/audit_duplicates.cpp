#include "data/discovery/audit_duplicates.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "base/checksum.h"

namespace trainerd::inline data {
namespace {

constexpr Index kMaxReadWhole = 256;  // Data of this many images costs little to read whole.
constexpr Index kMaxPairsRead = 32;   // This limit applies to each kind of duplicate.

using PositionPair = std::pair<Index, Index>;

// Samples with equal keys count as one image.
struct KeyedPosition {
  std::uint64_t key;
  std::int32_t label;
  std::uint32_t position;
};

// `copies` share a key, and are sorted by label.
void add_pairs(std::span<const KeyedPosition> copies, Index training_size, Duplicates& found) {
  if (copies.front().label != copies.back().label)
    found.with_two_labels.pairs.emplace_back(copies.front().position, copies.back().position);
  const auto is_training = [&](const KeyedPosition& copy) { return copy.position < training_size; };
  const auto any_training = std::ranges::find_if(copies, is_training);
  if (any_training == copies.end()) return;
  // Where the key is only a file name, the namesake in the same class is the likeliest copy.
  const KeyedPosition* first_of_class = &copies.front();
  for (const KeyedPosition& copy : copies) {
    if (copy.label != first_of_class->label) first_of_class = &copy;
    if (is_training(copy)) continue;
    const KeyedPosition& original = is_training(*first_of_class) ? *first_of_class : *any_training;
    found.in_both_splits.pairs.emplace_back(copy.position, original.position);
  }
}

Duplicates pair_equal_keys(std::vector<KeyedPosition> keyed, const BothSplits& samples) {
  std::ranges::sort(keyed, [](const KeyedPosition& a, const KeyedPosition& b) {
    if (a.key != b.key) return a.key < b.key;
    return a.label != b.label ? a.label < b.label : a.position < b.position;
  });
  Duplicates found;
  for (auto first = keyed.begin(); first != keyed.end();) {
    const auto end = std::find_if(
        first, keyed.end(), [&](const KeyedPosition& other) { return other.key != first->key; });
    add_pairs({first, end}, samples.training().size(), found);
    first = end;
  }
  std::ranges::sort(found.in_both_splits.pairs);
  std::ranges::sort(found.with_two_labels.pairs);
  return found;
}

// This Bloom filter keeps the bits of an entry in one word, so an entry costs one cache miss.
class BloomFilter {
 public:
  // With four entries in a word, one test in 200 is a false positive.
  explicit BloomFilter(Index words) : words_(words) {}

  bool may_contain(std::uint32_t entry) const {
    return (words_[word_of(entry)] & bits_of(entry)) == bits_of(entry);
  }
  void add(std::uint32_t entry) { words_[word_of(entry)] |= bits_of(entry); }
  void prefetch(std::uint32_t entry) const { __builtin_prefetch(&words_[word_of(entry)]); }

 private:
  std::size_t word_of(std::uint32_t entry) const { return entry * words_.size() >> 32; }
  static std::uint64_t bits_of(std::uint32_t entry) {
    const std::uint64_t mixed = entry * 0x9E3779B97F4A7C15;
    const auto bit = [&](int shift) { return std::uint64_t{1} << (mixed >> shift & 63); };
    return bit(58) | bit(52) | bit(46) | bit(40);
  }

  std::vector<std::uint64_t> words_;
};

// Data in memory has no index, but a checksum of its pixels costs little.
void append_pixel_checksums(const Dataset& split, std::vector<std::uint32_t>& checksums) {
  constexpr Index kImagesPerRead = 64;
  std::vector<Index> indices;
  for (Index first = 0; first < split.size(); first += kImagesPerRead) {
    indices.resize(std::min(kImagesPerRead, split.size() - first));
    std::iota(indices.begin(), indices.end(), first);
    for (const StoredImage& image : split.read(indices))
      checksums.push_back(crc32c(bytes_of(image.bytes)));
  }
}

// Returns a checksum for each position: of the image's bytes, or of an image file's name.
std::vector<std::uint32_t> indexed_checksums(const BothSplits& samples) {
  std::vector<std::uint32_t> checksums;
  checksums.reserve(samples.size());
  for (const Range positions : {samples.training(), samples.validation()}) {
    if (positions.size() == 0) continue;
    const Dataset& split = samples.split_of(positions.begin);
    if (split.storage() == nullptr) {
      append_pixel_checksums(split, checksums);
      continue;
    }
    for (Index i = 0; i < positions.size(); ++i) checksums.push_back(split.identity(i));
  }
  return checksums;
}

// Returns the positions whose checksum has occurred before, and about one in a thousand others.
std::vector<std::uint32_t> find_repeats(std::span<const std::uint32_t> checksums) {
  // The filter outgrows the cache, and without prefetching its misses take most of the time.
  constexpr std::size_t kLookAhead = 64;
  BloomFilter seen(std::max<Index>(std::ssize(checksums) / 4, 1 << 14));
  std::vector<std::uint32_t> repeats;
  repeats.reserve(checksums.size());
  for (std::uint32_t position = 0; position < checksums.size(); ++position) {
    if (position + kLookAhead < checksums.size()) seen.prefetch(checksums[position + kLookAhead]);
    if (seen.may_contain(checksums[position])) repeats.push_back(position);
    seen.add(checksums[position]);
  }
  return repeats;
}

// A Shortlist holds all the samples of some of the checksums that repeat. It is short enough to
// sort even if every checksum repeats, as when each class folder has files named 1.jpg, 2.jpg, ...
struct Shortlist {
  std::vector<KeyedPosition> samples;
  // Each listed repeat stands for this many: among all samples, and among those of validation.
  double scale = 1;
  double validation_scale = 1;
};

Shortlist make_shortlist(const BothSplits& samples, std::span<const std::uint32_t> checksums) {
  const std::vector<std::uint32_t> repeats = find_repeats(checksums);
  const auto boundary = std::ranges::lower_bound(repeats, samples.validation().begin);
  const std::span in_training(repeats.begin(), boundary);
  const std::span in_validation(boundary, repeats.end());

  const Index wanted_per_split = std::max<Index>(4096, samples.size() / 256);
  const Index copies = std::max<Index>(2, samples.size() / (samples.size() - std::ssize(repeats)));
  BloomFilter chosen(wanted_per_split);
  for (const auto& own : {in_training, in_validation}) {
    const Index count = std::min(std::ssize(own), ceil_div(wanted_per_split, copies));
    for (Index i = 0; i < count; ++i) chosen.add(checksums[own[i * std::ssize(own) / count]]);
  }

  Shortlist list;
  const auto list_split = [&](Range positions, std::span<const std::uint32_t> own_repeats) {
    // The limit matters only where one checksum has a large share of the samples.
    const Index limit = std::ssize(list.samples) + 4 * wanted_per_split;
    Index listed_repeats = 0;
    for (Index at = positions.begin; at < positions.end; ++at) {
      if (!chosen.may_contain(checksums[at])) continue;
      const Index bytes = samples.split_of(at).stored_bytes(samples.index_of(at));
      list.samples.push_back({static_cast<std::uint64_t>(bytes) << 32 | checksums[at],
                              samples.label(at), static_cast<std::uint32_t>(at)});
      listed_repeats += std::ranges::binary_search(own_repeats, at) ? 1 : 0;
      if (std::ssize(list.samples) == limit) break;
    }
    return listed_repeats;
  };
  const auto ratio = [](Index all, Index listed) {
    return listed == 0 ? 1 : static_cast<double>(all) / static_cast<double>(listed);
  };
  if (repeats.empty()) return list;
  const Index of_training = list_split(samples.training(), in_training);
  const Index of_validation = list_split(samples.validation(), in_validation);
  list.scale = ratio(std::ssize(repeats), of_training + of_validation);
  list.validation_scale = ratio(std::ssize(in_validation), of_validation);
  return list;
}

// A file that is listed twice needs no reading. The index knows no size for an image file.
Duplicates pair_equal_paths(std::vector<KeyedPosition> listed, const BothSplits& samples) {
  std::erase_if(listed, [&](const KeyedPosition& sample) {
    return sample.key >> 32 != 0 || samples.split_of(sample.position).storage() == nullptr;
  });
  for (KeyedPosition& sample : listed)
    sample.key = std::hash<std::string>()(samples.name_of(sample.position));
  return pair_equal_keys(std::move(listed), samples);
}

using PendingHash = std::future<std::optional<std::uint64_t>>;

PendingHash start_hashing(const BothSplits& samples, Index position, ThreadPool& pool) {
  return pool.start([samples, position]() -> std::optional<std::uint64_t> {
    const StoredImage image = samples.read(position);
    try {
      open_image(image);
    } catch (const BadRecord&) {
      return std::nullopt;  // Two empty files are bad records, and not copies of an image.
    }
    return content_hash(image);
  });
}

// Checksums collide by chance, and equal names prove nothing, so only reading can confirm a pair.
// This adds the confirmed `candidates` to `found`, and estimates how many there are in all.
void confirm(const std::vector<PositionPair>& candidates, double scale, const BothSplits& samples,
             ThreadPool& pool, Duplicates::Kind& found) {
  const Index tested = std::min(std::ssize(candidates), kMaxPairsRead);
  const auto candidate = [&](Index i) { return candidates[i * std::ssize(candidates) / tested]; };
  std::vector<std::pair<PendingHash, PendingHash>> hashes;
  hashes.reserve(tested);
  for (Index i = 0; i < tested; ++i) {
    hashes.emplace_back(start_hashing(samples, candidate(i).first, pool),
                        start_hashing(samples, candidate(i).second, pool));
  }
  auto count = static_cast<double>(found.pairs.size());
  for (Index i = 0; i < tested; ++i) {
    const std::optional<std::uint64_t> hash = samples.await(hashes[i].first);
    if (hash != samples.await(hashes[i].second) || !hash) continue;
    found.pairs.push_back(candidate(i));
    count += static_cast<double>(candidates.size()) / static_cast<double>(tested);
  }
  if (const Index estimate = std::llround(count * scale); estimate > std::ssize(found.pairs))
    found.estimate = estimate;
}

Duplicates read_whole(const BothSplits& samples, ThreadPool& pool) {
  std::vector<PendingHash> pending(samples.size());
  for (Index at = 0; at < samples.size(); ++at) pending[at] = start_hashing(samples, at, pool);
  std::vector<std::optional<std::uint64_t>> hashes(samples.size());
  for (Index at = 0; at < samples.size(); ++at) hashes[at] = samples.await(pending[at]);
  return find_duplicates(samples, hashes);
}

}  // namespace

std::string BothSplits::name_of(Index position) const {
  const Dataset& split = split_of(position);
  std::string name = split.name_of(index_of(position));
  if (split.storage() != nullptr) return name;
  // Data in memory has only numbers for names, and each split may count from 0.
  return (position < training_size_ ? "training " : "validation ") + name;
}

StoredImage BothSplits::read(Index position) const {
  const Index index = index_of(position);
  return std::move(split_of(position).read(std::span(&index, 1))[0]);
}

std::uint64_t content_hash(const StoredImage& image) {
  return std::hash<std::string>()(image.bytes);
}

Duplicates find_duplicates(const BothSplits& samples,
                           std::span<const std::optional<std::uint64_t>> hashes) {
  std::vector<KeyedPosition> keyed;
  keyed.reserve(hashes.size());
  for (std::uint32_t at = 0; at < hashes.size(); ++at) {
    if (hashes[at]) keyed.push_back({*hashes[at], samples.label(at), at});
  }
  return pair_equal_keys(std::move(keyed), samples);
}

Duplicates estimate_duplicates(const BothSplits& samples, ThreadPool& pool) {
  if (samples.size() <= kMaxReadWhole) return read_whole(samples, pool);
  const std::vector<std::uint32_t> checksums = indexed_checksums(samples);
  const Shortlist list = make_shortlist(samples, checksums);
  Duplicates found = pair_equal_paths(list.samples, samples);
  Duplicates candidates = pair_equal_keys(list.samples, samples);

  std::erase_if(candidates.in_both_splits.pairs, [&](const PositionPair& pair) {
    return std::ranges::binary_search(found.in_both_splits.pairs, pair.first, {},
                                      &PositionPair::first);
  });
  confirm(candidates.in_both_splits.pairs, list.validation_scale, samples, pool,
          found.in_both_splits);

  std::set<std::uint32_t> counted;
  for (const PositionPair& pair : found.with_two_labels.pairs)
    counted.insert(checksums[pair.first]);
  std::erase_if(candidates.with_two_labels.pairs,
                [&](const PositionPair& pair) { return counted.contains(checksums[pair.first]); });
  confirm(candidates.with_two_labels.pairs, list.scale, samples, pool, found.with_two_labels);
  return found;
}

}  // namespace trainerd::inline data
