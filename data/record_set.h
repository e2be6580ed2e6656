#pragma once

#include "data/dataset.h"
#include "data/formats/scan.h"
#include "data/storage/disk_cache.h"
#include "data/storage/unpacker.h"

namespace trainerd {

// What the splits of one data set read from.
struct Holdings {
  SharedStorage storage;
  Path root;
  std::vector<Scan> scans;  // Their records have gone to the splits.
  Index block_bytes = 0;
  std::optional<DiskCache> cache;
  Unpacker unpacker;

  std::string name_of(Index scan, const Record& record) const;
};

// Some records of one scan, with classes for labels.
struct Part {
  Index scan;
  std::vector<Record> records;
};

SharedDataset make_record_set(std::shared_ptr<Holdings> holdings, std::vector<Part> parts);

}  // namespace trainerd
