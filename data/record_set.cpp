#include "data/record_set.h"

#include "base/checksum.h"
#include "base/text.h"
#include "data/formats/shard.h"

namespace trainerd {
namespace {

// Reading through a gap is quicker than another round trip.
constexpr Index kMostGapBytes = 1 << 18;

Range extent_of(const Record& record) {
  const auto begin = static_cast<Index>(record.offset);
  return {begin, begin + record.size};
}

StoredImage from_cifar_planes(std::string_view planes) {
  constexpr Index kArea = kCifarSide * kCifarSide;
  std::string pixels(kCifarImageBytes, '\0');
  for (Index c = 0; c < 3; ++c) {
    for (Index i = 0; i < kArea; ++i) pixels[3 * i + c] = planes[c * kArea + i];
  }
  return {std::move(pixels), ImageShape{3, kCifarSide, kCifarSide}};
}

class RecordSet final : public Dataset {
 public:
  RecordSet(std::shared_ptr<Holdings> holdings, std::vector<Part> parts)
      : holdings_(std::move(holdings)), storage_(*holdings_->storage), parts_(std::move(parts)) {
    for (const Part& part : parts_) ends_.push_back(size() + std::ssize(part.records));
  }

  Index size() const override { return ends_.empty() ? 0 : ends_.back(); }
  std::int32_t label(Index index) const override { return find(index).record.label; }
  std::uint32_t identity(Index index) const override { return find(index).record.checksum; }
  std::string name_of(Index index) const override {
    return holdings_->name_of(find(index).scan, find(index).record);
  }
  Index stored_bytes(Index index) const override { return find(index).record.size; }
  const Storage* storage() const override { return &storage_; }
  Index block_bytes() const override {
    return scan(parts_[0].scan).is_of_files() ? 0 : holdings_->block_bytes;
  }

  std::optional<Index> gap(Index earlier, Index later) const override {
    const Place before = find(earlier);
    const Place place = find(later);
    const Index bytes = extent_of(place.record).begin - extent_of(before.record).end;
    const bool is_in_shard = place.scan == before.scan && !scan(place.scan).is_of_files();
    if (!is_in_shard || bytes < 0 || bytes > kMostGapBytes) return std::nullopt;
    return bytes;
  }

  std::vector<StoredImage> read(std::span<const Index> samples) const override {
    const Place first = find(samples.front());
    if (scan(first.scan).is_of_files()) return {read_file(name_of(samples.front()))};
    const Range all{extent_of(first.record).begin, extent_of(find(samples.back()).record).end};
    const std::string content = read_shard(first.scan, all, true);
    std::vector<StoredImage> images;
    images.reserve(samples.size());
    for (const Index index : samples) {
      const Record& record = find(index).record;
      const Index offset = std::min(extent_of(record).begin - all.begin, std::ssize(content));
      images.push_back(checked(first.scan, record, content.substr(offset, record.size)));
    }
    return images;
  }

 private:
  struct Place {
    Index scan;
    const Record& record;
  };

  const Scan& scan(Index id) const { return holdings_->scans[id]; }

  Place find(Index index) const {
    const Index part = std::upper_bound(ends_.begin(), ends_.end(), index) - ends_.begin();
    return {parts_[part].scan, parts_[part].records[index - (part == 0 ? 0 : ends_[part - 1])]};
  }

  // Wrong bytes are corruption only if they come twice, from a file that is as it was.
  StoredImage checked(Index id, const Record& record, std::string bytes) const {
    if (crc32c(bytes_of(bytes)) != record.checksum) {
      require_unchanged(id);
      bytes = read_shard(id, extent_of(record), false);
      if (crc32c(bytes_of(bytes)) != record.checksum)
        return {.bytes = "", .fault = "fails its checksum"};
    }
    const bool is_planar =
        scan(id).format == Scan::Format::cifar && record.size == kCifarImageBytes;
    return is_planar ? from_cifar_planes(bytes) : StoredImage{std::move(bytes)};
  }

  void require_unchanged(Index id) const {
    const auto& [name, stamp] = scan(id).stamps[0];
    if (storage_.stamp(holdings_->root / name) == stamp) return;
    throw Failure("{} is not as it was when it was indexed. Start the job again",
                  (holdings_->root / name).string());
  }

  std::string read_shard(Index id, Range bytes, bool through_cache) const {
    const Path path = holdings_->root / scan(id).stamps[0].first;
    const Stamp stamp = scan(id).stamps[0].second;
    const StoredFile file{stamp.size, [=, this](Range range) {
                            return through_cache ? read_cached(path, stamp, range)
                                                 : storage_.read(path, range);
                          }};
    const std::vector<AccessPoint>& points = scan(id).access_points;
    if (points.empty()) return file.read(bytes);
    return through_cache ? holdings_->unpacker.read(id, file, points, bytes)
                         : Unpacker().read(id, file, points, bytes);
  }

  std::string read_cached(const Path& path, const Stamp& stamp, Range bytes) const {
    const auto fetch = [&](Range range) { return storage_.read(path, range); };
    return holdings_->cache ? holdings_->cache->read(path, stamp, bytes, fetch) : fetch(bytes);
  }

  StoredImage read_file(const Path& path) const {
    const std::optional<Stamp> stamp = storage_.stamp(path);
    if (!stamp || stamp->is_folder) {
      // A mount that has gone takes the folder or table with it. That is no fault of a record.
      const Path source = holdings_->root / scan(parts_[0].scan).stamps[0].first;
      if (storage_.stamp(source)) return {.bytes = "", .fault = "is not there"};
      throw Failure("{} is no longer there. Is its disk still mounted?", source.string());
    }
    if (stamp->size <= kMostImageBytes) return {read_cached(path, *stamp, {0, stamp->size})};
    return {.bytes = "",
            .fault = fmt::format("has {}, and an image's limit is {}", format_bytes(stamp->size),
                                 format_bytes(kMostImageBytes))};
  }

  std::shared_ptr<Holdings> holdings_;
  const Storage& storage_;
  std::vector<Part> parts_;
  std::vector<Index> ends_;
};

}  // namespace

std::string Holdings::name_of(Index scan, const Record& record) const {
  const Scan& source = scans[scan];
  if (source.is_of_files()) return root / &source.paths[record.offset];
  return fmt::format("{} at offset {}", (root / source.stamps[0].first).string(),
                     extent_of(record).begin);
}

SharedDataset make_record_set(std::shared_ptr<Holdings> holdings, std::vector<Part> parts) {
  std::erase_if(parts, [](const Part& part) { return part.records.empty(); });
  if (parts.empty()) return nullptr;
  return std::make_shared<RecordSet>(std::move(holdings), std::move(parts));
}

}  // namespace trainerd
