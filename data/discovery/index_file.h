// An index file holds a version line and then one frame per scan: a length, a checksum and a
// Protobuf message. It is only a cache, so whatever is damaged or outdated is scanned again.

#pragma once

#include <functional>

#include "data/formats/scan.h"

namespace trainerd::inline data {

std::string frame_of(std::string_view source, const Scan& scan);

using ScanVisitor = std::function<void(const std::string& source, Scan scan)>;
// This stops at the first frame that is truncated or damaged.
void read_frames(Stream& stream, const ScanVisitor& visit);

void read_index_file(const Storage& storage, const Path& path, const ScanVisitor& visit);
// This throws Failure if the file cannot be written.
void write_index_file(const Path& path, const std::vector<std::string>& sources,
                      const std::vector<std::optional<Scan>>& scans);

}  // namespace trainerd::inline data
