#include "data/index_file.h"

#include <unistd.h>

#include <cstring>

#include "base/checksum.h"
#include "base/host.h"
#include "data/index.pb.h"

namespace trainerd {
namespace {

// Raise it whenever a scan of the same bytes would come out otherwise.
constexpr std::string_view kFirstLine = "trainerd index 1\n";

struct FrameHeader {
  std::uint32_t length;
  std::uint32_t checksum;
};

wire::Scan message_of(const Scan& scan) {
  wire::Scan message;
  message.set_format(static_cast<int>(scan.format));
  for (const Label& label : scan.labels) {
    wire::Scan::Label& entry = *message.add_labels();
    entry.set_number(label.number.value_or(-1));
    entry.set_name(label.name);
    entry.set_split(static_cast<int>(label.split));
  }
  const std::span<const std::byte> records = bytes_of(scan.records);
  message.mutable_records()->assign(reinterpret_cast<const char*>(records.data()), records.size());
  message.set_paths(scan.paths);
  for (const Flaw& flaw : scan.flaws) {
    wire::Scan::Flaw& entry = *message.add_flaws();
    entry.set_place(flaw.place);
    entry.set_what(flaw.what);
  }
  for (const std::string& name : scan.class_names) message.add_class_names(name);
  for (const AccessPoint& point : scan.access_points) {
    wire::Scan::AccessPoint& entry = *message.add_access_points();
    entry.set_stored_offset(point.stored_offset);
    entry.set_spare_bits(point.spare_bits);
    entry.set_offset(point.offset);
    entry.set_window(point.window);
  }
  for (const auto& [path, stamp] : scan.stamps) {
    wire::Scan::Stamp& entry = *message.add_stamps();
    entry.set_path(path);
    entry.set_size(stamp.size);
    entry.set_modified_nanoseconds(stamp.modified_nanoseconds);
    entry.set_is_folder(stamp.is_folder);
  }
  return message;
}

Scan scan_of(const wire::Scan& message) {
  Scan scan;
  scan.format = static_cast<Scan::Format>(message.format());
  for (const auto& label : message.labels()) {
    scan.labels.push_back({label.number() < 0 ? std::nullopt : std::optional<Index>(label.number()),
                           label.name(), static_cast<Split>(label.split())});
  }
  scan.records.resize(message.records().size() / sizeof(Record));
  message.records().copy(reinterpret_cast<char*>(scan.records.data()),
                         bytes_of(scan.records).size());
  scan.paths = message.paths();
  for (const auto& flaw : message.flaws()) scan.flaws.push_back({flaw.place(), flaw.what()});
  scan.class_names.assign(message.class_names().begin(), message.class_names().end());
  for (const auto& point : message.access_points()) {
    scan.access_points.push_back(
        {point.stored_offset(), point.spare_bits(), point.offset(), point.window()});
  }
  for (const auto& stamp : message.stamps()) {
    scan.stamps.emplace_back(stamp.path(),
                             Stamp{stamp.size(), stamp.modified_nanoseconds(), stamp.is_folder()});
  }
  return scan;
}

}  // namespace

std::string frame_of(std::string_view source, const Scan& scan) {
  wire::Scan message = message_of(scan);
  message.set_source(std::string(source));
  const std::string payload = message.SerializeAsString();
  const FrameHeader header{static_cast<std::uint32_t>(payload.size()), crc32c(bytes_of(payload))};
  return std::string(reinterpret_cast<const char*>(&header), sizeof header) + payload;
}

void read_frames(Stream& stream, const ScanVisitor& visit) {
  wire::Scan message;
  for (FrameHeader header{}; stream.peek(sizeof header).size() == sizeof header;) {
    std::memcpy(&header, stream.peek(sizeof header).data(), sizeof header);
    stream.skip(sizeof header);
    if (!stream.may_reach(stream.position() + header.length)) return;
    const std::string_view payload = stream.peek(header.length);
    if (crc32c(bytes_of(payload)) != header.checksum ||
        !message.ParseFromArray(payload.data(), static_cast<int>(payload.size()))) {
      return;
    }
    visit(message.source(), scan_of(message));
    stream.skip(header.length);
  }
}

void read_index_file(const Storage& storage, const Path& path, const ScanVisitor& visit) {
  try {
    // One descriptor throughout, since another job may replace the file meanwhile.
    if (!storage.stamp(path)) return;
    File file = File::for_reading(path);
    Stream stream(StoredFile::of(file), Stream::Packing::none);
    if (stream.peek(kFirstLine.size()) != kFirstLine) return;
    stream.skip(kFirstLine.size());
    read_frames(stream, visit);
  } catch (const Error&) {
    return;
  }
}

void write_index_file(const Path& path, const std::vector<std::string>& sources,
                      const std::vector<std::optional<Scan>>& scans) {
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  AtomicFile index(path, fmt::format("-{}-{}", host_name(), getpid()));
  index.file().write(kFirstLine);
  for (std::size_t i = 0; i < sources.size(); ++i) {
    if (const std::optional<Scan>& scan = scans[i]) index.file().write(frame_of(sources[i], *scan));
  }
  index.publish();
}

}  // namespace trainerd
