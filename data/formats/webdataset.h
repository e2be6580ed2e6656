// A WebDataset sample is a run of a tar's members that share a key, such as 17.jpg and 17.cls. What
// follows the key is the member's field, and the field's last extension says what it holds.

#pragma once

#include <set>

#include "data/formats/shard_fields.h"

namespace trainerd::inline data {

// These members hold a JSON list of a sample's tags, or of its measurements.
constexpr const char* kTagsField = "tags.json";
constexpr const char* kValuesField = "values.json";

// A SampleMember is an image, holds labels, or is some other side file.
struct SampleMember {
  std::string field;  // It is in lower case, and at first follows the name's first dot.
  Range bytes;
  std::optional<std::uint32_t> image_checksum{};
  // Each name is the key in a JSON member, or else is empty.
  std::vector<LabelField> labels{};
};

struct TarSample {
  std::string key;
  std::vector<SampleMember> members{};

  bool has_image() const;
  bool has_label() const;
};

// A key may have dots of its own, as in scan.1.jpg and scan.1.cls. This splits a run of members
// that agree up to the first dot, if that leaves images with their own labels.
std::vector<TarSample> split_at_dots(TarSample run);

// A SampleReader picks the labels and images of one tar's samples.
class SampleReader {
 public:
  explicit SampleReader(const ShardFields& flags);

  bool may_hold_labels(std::string_view field) const;
  std::vector<LabelField> labels_in(std::string_view field, std::string text);

  // These throw BadInput for a labeled sample that can be read in two ways.
  Label label_of(const TarSample& sample);
  std::vector<const SampleMember*> images_of(const TarSample& sample);

  // This is true if any image has come with a member that is not an image.
  bool has_side_files() const { return !side_fields_.empty(); }
  // These are for Scan::notes.
  std::vector<std::string> notes_of_unused_images() const;
  std::string note_of_missing_labels() const;

 private:
  std::string image_flag_;
  std::string label_flag_;
  LabelChooser chooser_;
  // Each of these holds only the first few names.
  std::set<std::string> side_fields_;
  std::set<std::string> json_keys_;
  std::set<std::string> unused_image_fields_;
};

}  // namespace trainerd::inline data
