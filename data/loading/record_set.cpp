#include "data/loading/record_set.h"

#include "base/checksum.h"
#include "data/formats/shard.h"

namespace trainerd::inline data {
namespace {

// Reading through a gap of this size is faster than another round trip to the server.
constexpr Index kMaxGapBytes = 1 << 18;
constexpr Index kRecordsPerHint = 64;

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
  RecordSet(std::shared_ptr<RecordStore> store, std::vector<Part> parts)
      : store_(std::move(store)), storage_(*store_->storage), parts_(std::move(parts)) {
    for (const Part& part : parts_) ends_.push_back(size() + std::ssize(part.records));
    for (Index first = 0; first < size(); first += kRecordsPerHint)
      hints_.push_back(std::upper_bound(ends_.begin(), ends_.end(), first) - ends_.begin());
  }

  Index size() const override { return ends_.empty() ? 0 : ends_.back(); }
  std::int32_t label(Index index) const override { return find(index).record.label; }
  std::uint32_t identity(Index index) const override { return find(index).record.checksum; }
  std::optional<Index> group(Index index) const override {
    const Location location = find(index);
    if (location.part.groups.empty()) return std::nullopt;
    return location.part.groups[&location.record - location.part.records.data()];
  }
  std::string name_of(Index index) const override {
    const Location location = find(index);
    return name_of_record(store_->roots[location.scan], scan(location.scan), location.record);
  }
  Index stored_bytes(Index index) const override { return find(index).record.size; }
  const Storage* storage() const override { return &storage_; }
  Index block_bytes() const override {
    return scan(parts_[0].scan).is_of_files() ? 0 : store_->block_bytes;
  }

  std::optional<Index> gap(Index earlier, Index later) const override {
    const Location before = find(earlier);
    const Location location = find(later);
    const Index bytes = extent_of(location.record).begin - extent_of(before.record).end;
    const bool is_in_shard = location.scan == before.scan && !scan(location.scan).is_of_files();
    if (!is_in_shard || bytes < 0 || bytes > kMaxGapBytes) return std::nullopt;
    return bytes;
  }

  std::vector<StoredImage> read(std::span<const Index> samples) const override {
    const Location first = find(samples.front());
    if (scan(first.scan).is_of_files()) return {read_file(name_of(samples.front()))};
    const Range all{extent_of(first.record).begin, extent_of(find(samples.back()).record).end};
    const std::string content = read_shard(first.scan, all, true);
    std::vector<StoredImage> images;
    images.reserve(samples.size());
    for (const Index index : samples) {
      const Record& record = find(index).record;
      const Index offset = std::min(extent_of(record).begin - all.begin, std::ssize(content));
      images.push_back(verify_checksum(first.scan, record, content.substr(offset, record.size)));
    }
    return images;
  }

 private:
  struct Location {
    Index scan;
    const Record& record;
    const Part& part;
  };

  const Scan& scan(Index id) const { return store_->scans[id]; }

  StoredImage encoded(std::string bytes) const {
    return {.bytes = std::move(bytes), .pixel_options = store_->pixel_options};
  }

  Location find(Index index) const {
    Index part = hints_[index / kRecordsPerHint];
    while (ends_[part] <= index) ++part;
    return {parts_[part].scan, parts_[part].records[index - (part == 0 ? 0 : ends_[part - 1])],
            parts_[part]};
  }

  // A checksum mismatch counts as corruption only if the file is unchanged and a reread fails too.
  StoredImage verify_checksum(Index id, const Record& record, std::string bytes) const {
    if (crc32c(bytes_of(bytes)) != record.checksum) {
      require_unchanged(id);
      bytes = read_shard(id, extent_of(record), false);
      if (crc32c(bytes_of(bytes)) != record.checksum)
        return {.bytes = "", .error = "fails its checksum"};
    }
    const bool is_planar =
        scan(id).format == Scan::Format::cifar && record.size == kCifarImageBytes;
    return is_planar ? from_cifar_planes(bytes) : encoded(std::move(bytes));
  }

  void require_unchanged(Index id) const {
    const auto& [name, info] = scan(id).dependencies[0];
    if (storage_.stat_now(store_->roots[id] / name) == info) return;
    throw Failure("{} has changed since it was indexed. Restart the job to index it again",
                  (store_->roots[id] / name).string());
  }

  std::string read_shard(Index id, Range bytes, bool through_cache) const {
    const Path path = store_->roots[id] / scan(id).dependencies[0].first;
    const FileInfo info = scan(id).dependencies[0].second;
    const StoredFile file{info.size, [=, this](Range range) {
                            return through_cache ? read_cached(path, info, range)
                                                 : storage_.read(path, range);
                          }};
    const std::vector<AccessPoint>& points = scan(id).access_points;
    if (points.empty()) return file.read(bytes);
    return through_cache ? store_->gzip_reader.read(id, file, points, bytes)
                         : GzipReader().read(id, file, points, bytes);
  }

  std::string read_cached(const Path& path, const FileInfo& info, Range bytes) const {
    const auto fetch = [&](Range range) { return storage_.read(path, range); };
    return store_->cache ? store_->cache->read(path, info, bytes, fetch) : fetch(bytes);
  }

  StoredImage read_file(const Path& path) const {
    const std::optional<FileInfo> info = storage_.stat_now(path);
    if (!info || info->is_folder) {
      // If the class folder or table is gone too, the mount has failed and the record is not bad.
      const Path source =
          store_->roots[parts_[0].scan] / scan(parts_[0].scan).dependencies[0].first;
      if (storage_.stat_now(source)) return {.bytes = "", .error = "does not exist"};
      throw Failure("{} no longer exists. Is its disk still mounted?", source.string());
    }
    if (info->size > kMaxImageBytes) return {.bytes = "", .error = too_large_error(info->size)};
    return encoded(read_cached(path, *info, {0, info->size}));
  }

  std::shared_ptr<RecordStore> store_;
  const Storage& storage_;
  std::vector<Part> parts_;
  std::vector<Index> ends_;
  // A start passes over all records several times, so find() begins at a nearby record's part.
  std::vector<Index> hints_;
};

}  // namespace

std::string name_of_record(const Path& root, const Scan& scan, const Record& record) {
  if (scan.is_of_files()) return root / scan.path_of(record);
  return fmt::format("{} at offset {}", (root / scan.dependencies[0].first).string(),
                     extent_of(record).begin);
}

SharedDataset make_record_set(std::shared_ptr<RecordStore> store, std::vector<Part> parts) {
  std::erase_if(parts, [](const Part& part) { return part.records.empty(); });
  if (parts.empty()) return nullptr;
  return std::make_shared<RecordSet>(std::move(store), std::move(parts));
}

}  // namespace trainerd::inline data
