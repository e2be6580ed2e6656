#pragma once

#include <map>
#include <optional>

#include "data/formats/names.h"
#include "data/storage/storage.h"
#include "data/storage/stream.h"

namespace trainerd {

// A label as the data states it. With neither a number nor a name, there is none.
struct Label {
  std::optional<Index> number{};
  std::string name{};
  Split split = Split::unnamed;  // Where one file holds several.

  // A number if it reads as one. Negative numbers are no label.
  static Label of(std::string_view text);

  bool is_missing() const { return !number && name.empty(); }
  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads the generated code.
  auto operator<=>(const Label&) const = default;
};

// Where an image is. Whatever format holds it, reading it takes nothing more.
struct Record {
  static constexpr Index kMostLabels = 1 << 20;

  std::uint64_t offset : 44;  // In the shard's unpacked content, or of a file's path in `paths`.
  std::uint64_t label : 20;
  std::uint32_t size;      // 0 for a file.
  std::uint32_t checksum;  // Of the image, or of a file's name.
};
static_assert(sizeof(Record) == 16);

// Damage that was found without decoding an image.
struct Flaw {
  std::string place;  // Such as "offset 512" or "line 7".
  std::string what;
};

// All that one pass over a shard, a class's folder or a table finds.
struct Scan {
  enum class Format { none, tfrecord, tar, cifar, folder, table };

  Format format = Format::none;
  std::vector<Label> labels;
  std::vector<Record> records;
  std::string paths;  // From the data's root, each with a zero after it.
  std::vector<Flaw> flaws;
  std::vector<std::string> class_names;
  std::vector<AccessPoint> access_points;
  std::vector<std::pair<std::string, Stamp>> stamps;  // It holds while these stay the same.

  bool is_of_files() const { return format == Format::folder || format == Format::table; }
};

class ScanBuilder {
 public:
  explicit ScanBuilder(Scan::Format format) { scan.format = format; }

  // These throw BadInput past Record::kMostLabels.
  void add_image(const Label& label, Range bytes, std::uint32_t checksum);
  void add_file(const Label& label, std::string_view path);
  void add_flaw(Index offset, std::string what);

  Scan scan;

 private:
  void add(const Label& label, Index offset, Index size, std::uint32_t checksum);

  std::map<Label, Index> label_ids_;
};

}  // namespace trainerd
