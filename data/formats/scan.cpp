#include "data/formats/scan.h"

#include "base/checksum.h"
#include "base/encoding.h"
#include "base/text.h"

namespace trainerd::inline data {

Label Label::of(std::string_view text) {
  text = trim(text);
  // pandas writes integers as "3.0" in a column that has missing values.
  const std::string_view digits = text.ends_with(".0") ? text.substr(0, text.size() - 2) : text;
  const std::optional<Index> number = parse_number<Index>(digits);
  if (!number) return {.name = as_utf8(std::string(text))};
  return {number};
}

void ScanBuilder::add_image(const Label& label, Range bytes, std::uint32_t checksum) {
  const auto [known, is_new] = label_ids_.try_emplace(label, std::ssize(scan.labels));
  if (is_new) scan.labels.push_back(label);
  if (known->second >= Record::kMaxLabels) {
    throw BadInput("it has more than {} different labels", Record::kMaxLabels);
  }
  Record& record = scan.records.emplace_back();
  record.offset = bytes.begin;
  record.label = known->second;
  record.size = bytes.size();
  record.checksum = checksum;
}

void ScanBuilder::add_file(const Label& label, std::string_view path) {
  const Index offset = std::ssize(scan.paths);
  add_image(label, {offset, offset}, crc32c(bytes_of(path.substr(path.rfind('/') + 1))));
  scan.paths.append(path).push_back('\0');
}

void ScanBuilder::add_error(Index offset, std::string message) {
  scan.errors.push_back({fmt::format("offset {}", offset), std::move(message)});
}

}  // namespace trainerd::inline data
