#include "data/discovery/index_file.h"

#include <unistd.h>

#include <cstring>

#include "base/checksum.h"
#include "base/host.h"
#include "data/index.pb.h"

namespace trainerd::inline data {
namespace {

// Raise the version whenever a scan of the same bytes would find other records.
constexpr std::string_view kFirstLine = "trainerd index 3\n";

struct FrameHeader {
  std::uint32_t length;
  std::uint32_t checksum;
};

void write_facts(const TableFacts& facts, wire::Scan::TableFacts& message) {
  message.set_content(static_cast<int>(facts.content));
  message.set_has_certain_labels(facts.has_certain_labels);
  message.set_label_heading(facts.label_heading);
  message.set_labels_from(facts.labels_from);
  message.set_splits_from(facts.splits_from);
  message.set_problem(facts.problem);
  message.set_objection(facts.objection);
  message.set_with_folders(static_cast<int>(facts.with_folders));
  message.set_disagreement(facts.disagreement);
  for (const std::string& name : facts.folder_names) message.add_folder_names(name);
  for (const std::string& folder : facts.other_folders) message.add_other_folders(folder);
  for (const TableFacts::Folder& folder : facts.folders) {
    wire::Scan::Folder& entry = *message.add_folders();
    entry.set_path(folder.path);
    entry.set_images(folder.images);
    entry.set_listed(folder.listed);
  }
}

TableFacts facts_of(const wire::Scan::TableFacts& message) {
  TableFacts facts{static_cast<TableFacts::Content>(message.content()),
                   message.has_certain_labels(),
                   message.label_heading(),
                   message.labels_from(),
                   message.splits_from(),
                   message.problem(),
                   message.objection(),
                   static_cast<Agreement>(message.with_folders()),
                   message.disagreement(),
                   {message.folder_names().begin(), message.folder_names().end()},
                   {},
                   {message.other_folders().begin(), message.other_folders().end()}};
  for (const auto& folder : message.folders())
    facts.folders.push_back({folder.path(), folder.images(), folder.listed()});
  return facts;
}

wire::Scan message_of(const Scan& scan) {
  wire::Scan message;
  message.set_format(static_cast<int>(scan.format));
  for (const Label& label : scan.labels) {
    wire::Scan::Label& entry = *message.add_labels();
    entry.set_is_number(label.number.has_value());
    entry.set_number(label.number.value_or(0));
    entry.set_name(label.name);
    entry.set_group(label.group);
    entry.set_split(static_cast<int>(label.split));
  }
  const std::span<const std::byte> records = bytes_of(scan.records);
  message.mutable_records()->assign(reinterpret_cast<const char*>(records.data()), records.size());
  message.set_paths(scan.paths);
  for (const ScanError& error : scan.errors) {
    wire::Scan::Flaw& entry = *message.add_flaws();
    entry.set_place(error.location);
    entry.set_what(error.message);
  }
  for (const std::string& note : scan.notes) message.add_notes(note);
  if (scan.format == Scan::Format::table) write_facts(scan.table, *message.mutable_table());
  for (const std::string& name : scan.class_names) message.add_class_names(name);
  for (const AccessPoint& point : scan.access_points) {
    wire::Scan::AccessPoint& entry = *message.add_access_points();
    entry.set_stored_offset(point.stored_offset);
    entry.set_spare_bits(point.spare_bits);
    entry.set_offset(point.offset);
    entry.set_window(point.window);
  }
  for (const auto& [path, info] : scan.dependencies) {
    wire::Scan::Stamp& entry = *message.add_stamps();
    entry.set_path(path);
    entry.set_size(info.size);
    entry.set_modified_nanoseconds(info.modified_nanoseconds);
    entry.set_is_folder(info.is_folder);
  }
  return message;
}

// A table's paths may take a gigabyte, so they are moved out of the message.
Scan take_scan(wire::Scan& message) {
  Scan scan;
  scan.format = static_cast<Scan::Format>(message.format());
  for (const auto& label : message.labels()) {
    scan.labels.push_back({label.is_number() ? std::optional<Index>(label.number()) : std::nullopt,
                           label.name(), static_cast<Split>(label.split()), label.group()});
  }
  scan.records.resize(message.records().size() / sizeof(Record));
  message.records().copy(reinterpret_cast<char*>(scan.records.data()),
                         bytes_of(scan.records).size());
  scan.paths = std::move(*message.mutable_paths());
  for (const auto& error : message.flaws()) scan.errors.push_back({error.place(), error.what()});
  scan.notes.assign(message.notes().begin(), message.notes().end());
  scan.table = facts_of(message.table());
  scan.class_names.assign(message.class_names().begin(), message.class_names().end());
  for (const auto& point : message.access_points()) {
    scan.access_points.push_back(
        {point.stored_offset(), point.spare_bits(), point.offset(), point.window()});
  }
  for (const auto& info : message.stamps()) {
    scan.dependencies.emplace_back(
        info.path(), FileInfo{info.size(), info.modified_nanoseconds(), info.is_folder()});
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
    visit(message.source(), take_scan(message));
    stream.skip(header.length);
  }
}

void read_index_file(const Storage& storage, const Path& path, const ScanVisitor& visit) {
  try {
    // All reads use one descriptor, because another job may replace the file meanwhile.
    if (!storage.stat(path)) return;
    File file = File::for_reading(path);
    Stream stream(StoredFile::of(file), Stream::Compression::none);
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

}  // namespace trainerd::inline data
