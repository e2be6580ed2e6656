#include "data/formats/scan.h"

#include "base/checksum.h"
#include "base/encoding.h"
#include "base/text.h"

namespace trainerd {

Label Label::of(std::string_view text) {
  text = trim(text);
  // A data frame with a gap in a column writes its whole numbers like this.
  const std::string_view digits = text.ends_with(".0") ? text.substr(0, text.size() - 2) : text;
  const std::optional<Index> number = parse_number<Index>(digits);
  if (!number) return {.name = as_utf8(std::string(text))};
  return *number < 0 ? Label() : Label{number};
}

void ScanBuilder::add(const Label& label, Index offset, Index size, std::uint32_t checksum) {
  const auto [known, is_new] = label_ids_.try_emplace(label, std::ssize(scan.labels));
  if (is_new) scan.labels.push_back(label);
  if (known->second >= Record::kMostLabels) {
    throw BadInput("it has more than {} different labels", Record::kMostLabels);
  }
  Record& record = scan.records.emplace_back();
  record.offset = offset;
  record.label = known->second;
  record.size = size;
  record.checksum = checksum;
}

void ScanBuilder::add_image(const Label& label, Range bytes, std::uint32_t checksum) {
  add(label, bytes.begin, bytes.size(), checksum);
}

void ScanBuilder::add_file(const Label& label, std::string_view path) {
  add(label, std::ssize(scan.paths), 0, crc32c(bytes_of(path.substr(path.rfind('/') + 1))));
  scan.paths.append(path).push_back('\0');
}

void ScanBuilder::add_flaw(Index offset, std::string what) {
  scan.flaws.push_back({fmt::format("offset {}", offset), std::move(what)});
}

}  // namespace trainerd
