// A Scan is what one pass over a shard, a class folder or a label table finds: the location and
// label of each image. Every indexed format produces one, so the loader needs no parsers.

#pragma once

#include <map>
#include <optional>

#include "data/formats/names.h"
#include "data/formats/table_facts.h"
#include "data/storage/storage.h"
#include "data/storage/stream.h"

namespace trainerd::inline data {

// A Label is what the data states, before it is mapped to a class.
struct Label {
  std::optional<Index> number{};
  std::string name{};
  Split split = Split::unnamed;  // It is set if one file holds several splits.
  std::string group{};           // This is the cell of --group_column.

  // Text that parses as an integer becomes a number. It may be negative.
  static Label of(std::string_view text);

  std::string text() const { return number && name.empty() ? std::to_string(*number) : name; }
  bool is_missing() const { return !number && name.empty(); }
  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads the generated code.
  auto operator<=>(const Label&) const = default;
};

// A Record locates one image. Index files store it byte for byte.
struct Record {
  static constexpr Index kMaxLabels = 1 << 20;

  std::uint64_t offset : 44;  // It points into the decompressed shard, or into Scan::paths.
  std::uint64_t label : 20;
  std::uint32_t size;      // It is 0 for an image file.
  std::uint32_t checksum;  // It covers the image's bytes, or an image file's name.
};
static_assert(sizeof(Record) == 16);

// A ScanError is damage that was found without decoding an image.
struct ScanError {
  std::string location;  // Examples are "offset 512" and "line 7".
  std::string message;
};

struct Scan {
  enum class Format { none, tfrecord, tar, cifar, folder, table };

  Format format = Format::none;
  std::vector<Label> labels;
  std::vector<Record> records;
  std::string paths;  // Each path is relative to the dataset's root and ends in a NUL.
  std::vector<ScanError> errors;
  // Each note says what was left unused, and completes a sentence that begins with the source's
  // path.
  std::vector<std::string> notes;
  std::vector<std::string> class_names;
  std::vector<AccessPoint> access_points;
  // The scan is valid while these files are unchanged. The first one is the source itself.
  std::vector<std::pair<std::string, FileInfo>> dependencies;
  TableFacts table;

  bool is_of_files() const { return format == Format::folder || format == Format::table; }
  std::string_view path_of(const Record& record) const { return &paths[record.offset]; }
};

class ScanBuilder {
 public:
  explicit ScanBuilder(Scan::Format format) { scan.format = format; }

  // These throw BadInput if there are more than Record::kMaxLabels distinct labels.
  void add_image(const Label& label, Range bytes, std::uint32_t checksum);
  void add_file(const Label& label, std::string_view path);
  void add_error(Index offset, std::string message);

  Scan scan;

 private:
  std::map<Label, Index> label_ids_;
};

}  // namespace trainerd::inline data
