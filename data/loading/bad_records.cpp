#include "data/loading/bad_records.h"

#include <fmt/core.h>

#include "base/log.h"
#include "base/text.h"

namespace trainerd::inline data {

std::string encode(const std::vector<BadSample>& samples) {
  std::string text;
  for (const BadSample& sample : samples) {
    text += fmt::format("{:d}{} {}{}", sample.is_for_training, sample.index, sample.message, '\0');
  }
  return text;
}

std::vector<BadSample> decode_bad_samples(std::string_view text) {
  std::vector<BadSample> samples;
  for (const std::string& entry : split(text, '\0')) {
    const std::size_t gap = entry.find(' ');
    if (gap == std::string::npos) continue;
    samples.push_back({entry[0] == '1', parse_number<Index>(entry.substr(1, gap - 1)).value_or(0),
                       entry.substr(gap + 1)});
  }
  return samples;
}

BadRecords::BadRecords(const std::vector<std::string>& errors) : index_errors_(std::ssize(errors)) {
  for (const std::string& error : errors) log(error);
}

void BadRecords::add(std::vector<BadSample> samples) {
  std::sort(samples.begin(), samples.end());
  for (const BadSample& sample : samples) {
    const Index id = sample.is_for_training ? sample.index : -1 - sample.index;
    if (samples_.insert(id).second) log(sample.message);
  }
}

std::string BadRecords::serialize() const {
  return join(std::vector<Index>(samples_.begin(), samples_.end()), " ");
}

void BadRecords::merge(std::string_view saved) {
  for (const std::string& word : split(saved, ' ')) {
    if (const std::optional<Index> id = parse_number<Index>(word)) samples_.insert(*id);
  }
}

std::vector<Index> BadRecords::samples_in(std::string_view saved, bool is_for_training) {
  std::vector<Index> samples;
  for (const std::string& word : split(saved, ' ')) {
    const std::optional<Index> id = parse_number<Index>(word);
    if (id && (*id >= 0) == is_for_training) samples.push_back(is_for_training ? *id : -1 - *id);
  }
  return samples;
}

void BadRecords::log(const std::string& message) {
  constexpr Index kMaxLogged = 100;
  if (++logged_ <= kMaxLogged)
    log_warning(fmt::format("skipping a bad record: {}", printable(message)));
  if (logged_ == kMaxLogged + 1)
    log_warning("further bad records are not logged. `trainerd data check` lists them all");
}

}  // namespace trainerd::inline data
