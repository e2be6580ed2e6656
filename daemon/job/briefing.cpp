#include "daemon/job/briefing.h"

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "daemon/folder/class_metadata.h"

namespace trainerd {

std::string Briefing::encode() const {
  // It must fit a frame's header. Without the classes, the data's own must be the run's.
  constexpr std::size_t kMostClassBytes = 256 << 10;
  JsonFields fields{{"step", record.position.step},
                    {"epoch", record.position.epoch},
                    {"offset", record.position.offset},
                    {"settings", record.settings},
                    {"data", record.data},
                    {"build", record.build},
                    {"sample_order", Index{record.sample_order}},
                    {"precision", precision},
                    {"terms", terms}};
  const Metadata classes = metadata_of(record.classes);
  if (json_object({classes.begin(), classes.end()}).size() <= kMostClassBytes) {
    fields.insert(fields.end(), classes.begin(), classes.end());
  }
  return json_object(fields);
}

Briefing Briefing::decode(std::string_view text) {
  Metadata texts;
  std::map<std::string, Index> numbers;
  for (const auto& [key, value] : parse_json_object(text)) {
    if (const auto* number = std::get_if<Index>(&value)) numbers[key] = *number;
    if (const auto* string = std::get_if<std::string>(&value)) texts[key] = *string;
  }
  return {{{numbers["step"], numbers["epoch"], numbers["offset"]},
           texts["settings"],
           texts["data"],
           texts["build"],
           std::nullopt,
           static_cast<int>(numbers["sample_order"]),
           classes_in(texts)},
          texts["precision"],
          texts["terms"]};
}

void Briefing::require(const std::string& own_terms) const {
  const std::vector<std::string> own = split(own_terms, '\n');
  std::vector<std::string> jobs = split(terms, '\n');
  jobs.resize(own.size());
  for (std::size_t i = 0; i < own.size(); ++i) {
    if (own[i] == jobs[i]) continue;
    throw BadInput("cannot join the job, which has ({}) where this worker has ({})", jobs[i],
                   own[i]);
  }
}

}  // namespace trainerd
