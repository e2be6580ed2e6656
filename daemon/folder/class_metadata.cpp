#include "daemon/folder/class_metadata.h"

#include "base/json.h"
#include "base/text.h"

namespace trainerd {

Metadata metadata_of(const ClassMap& classes) {
  Metadata metadata{{"class_names", json_strings(classes.names)}};
  if (classes.first_number) metadata.emplace("first_label", std::to_string(*classes.first_number));
  return metadata;
}

ClassMap classes_in(const Metadata& metadata) {
  const auto names = metadata.find("class_names");
  if (names == metadata.end()) return {};
  const auto first = metadata.find("first_label");
  return {json_strings_in(names->second),
          first == metadata.end() ? std::nullopt : parse_number<Index>(first->second)};
}

}  // namespace trainerd
