#pragma once

#include <functional>

#include "data/formats/scan.h"

namespace trainerd {

// An index is a line with its version, and then a frame for each scan: a length, a checksum and a
// message. It is only a cache: what is damaged or of another version is scanned again.

std::string frame_of(std::string_view source, const Scan& scan);

using ScanVisitor = std::function<void(const std::string& source, Scan scan)>;
// Up to the first frame that is not whole.
void read_frames(Stream& stream, const ScanVisitor& visit);

void read_index_file(const Storage& storage, const Path& path, const ScanVisitor& visit);
// Throws Failure.
void write_index_file(const Path& path, const std::vector<std::string>& sources,
                      const std::vector<std::optional<Scan>>& scans);

}  // namespace trainerd
