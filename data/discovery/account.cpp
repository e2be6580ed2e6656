#include "data/discovery/account.h"

#include <fmt/format.h>

#include "base/text.h"

namespace trainerd::inline data {

std::vector<std::string> Account::reading_lines() const {
  std::vector<std::string> lines;
  lines.reserve(readings.size() + 1);
  for (const Reading& reading : readings) {
    lines.push_back(fmt::format("{}: {} from {}, with labels from {}", reading.split,
                                count_of(reading.images, "image"), printable(reading.images_from),
                                printable(reading.labels_from)));
  }
  if (!class_names_from.empty()) lines.push_back("class names: " + printable(class_names_from));
  return lines;
}

}  // namespace trainerd::inline data
