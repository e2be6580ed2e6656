#include "daemon/folder/class_metadata.h"

#include "base/json.h"

namespace trainerd {

Metadata metadata_of(const ClassMap& classes) {
  Metadata metadata{{"class_names", json_strings(classes.names)}};
  if (classes.first_number == 1) metadata.emplace("first_label", "1");
  return metadata;
}

ClassMap classes_in(const Metadata& metadata) {
  const auto names = metadata.find("class_names");
  if (names == metadata.end()) return {};
  ClassMap classes{json_strings_in(names->second)};
  if (metadata.contains("first_label")) classes.first_number = 1;
  return classes;
}

}  // namespace trainerd
