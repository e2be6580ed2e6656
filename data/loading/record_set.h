// A record set is the Dataset for all indexed formats. It reads images from shards or image files.

#pragma once

#include "data/dataset.h"
#include "data/formats/scan.h"
#include "data/storage/disk_cache.h"
#include "data/storage/gzip_reader.h"

namespace trainerd::inline data {

// The splits of one dataset share a RecordStore.
struct RecordStore {
  SharedStorage storage;
  std::vector<Scan> scans;  // Their records have been moved into the splits.
  std::vector<Path> roots;  // Each scan's paths are relative to its root.
  Index block_bytes = 0;
  PixelOptions pixel_options;
  std::optional<DiskCache> cache;
  GzipReader gzip_reader;
};

// Returns an image file's path, or a shard's path and an offset.
std::string name_of_record(const Path& root, const Scan& scan, const Record& record);

// A Part holds one scan's records for one split. Their labels are the Dataset's.
struct Part {
  Index scan;
  std::vector<Record> records;
  std::vector<std::uint32_t> groups{};  // If the data has groups, each record has one.
};

SharedDataset make_record_set(std::shared_ptr<RecordStore> store, std::vector<Part> parts);

}  // namespace trainerd::inline data
