// A sample of a shard has named fields. These rules choose its label among them.

#pragma once

#include <span>

#include "data/formats/scan.h"

namespace trainerd::inline data {

// ShardFields hold the flags that say outright where a shard's images and labels are.
struct ShardFields {
  std::string image;                // It comes from --path_column.
  std::string label;                // It comes from --label_column.
  bool labels_are_folders = false;  // It is true for --label_from=folder.
};

struct LabelField {
  std::string name;
  Label label;
};

// One LabelChooser serves all samples of a shard.
class LabelChooser {
 public:
  // This returns the first of `fields`, and throws BadInput if another one contradicts it. A number
  // and a name agree as long as they always come together. `sample` is for the message.
  Label choose(std::span<const LabelField> fields, std::string_view sample);

 private:
  bool agree(const LabelField& first, const LabelField& other);

  // This maps a label in one field to the label that came with it in another field.
  std::map<std::tuple<std::string, std::string, Label>, Label> partners_;
};

}  // namespace trainerd::inline data
