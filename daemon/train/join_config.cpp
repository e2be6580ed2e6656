#include "daemon/train/join_config.h"

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "daemon/config/weights_metadata.h"

namespace trainerd::train {

std::string JoinConfig::encode() const {
  // The text must fit in an RPC header. If the class names do not, they are left out, and the new
  // worker takes them from its data.
  constexpr std::size_t kMaxClassBytes = 256 << 10;
  JsonFields fields{{"step", record.position.step},
                    {"epoch", record.position.epoch},
                    {"offset", record.position.offset},
                    {"settings", record.settings},
                    {"data", record.data},
                    {"validation_data", record.validation_data},
                    {"reading", record.reading},
                    {"build", record.build},
                    {"sample_order", Index{record.sample_order}},
                    {"precision", precision},
                    {"terms", requirements}};
  const Metadata classes = config::metadata_of(record.classes);
  if (json_object({classes.begin(), classes.end()}).size() <= kMaxClassBytes) {
    fields.insert(fields.end(), classes.begin(), classes.end());
  }
  return json_object(fields);
}

JoinConfig JoinConfig::decode(std::string_view text) {
  Metadata texts;
  std::map<std::string, Index> numbers;
  for (const auto& [key, value] : parse_json_object(text)) {
    if (const auto* number = std::get_if<Index>(&value)) numbers[key] = *number;
    if (const auto* string = std::get_if<std::string>(&value)) texts[key] = *string;
  }
  return {{.position = {numbers["step"], numbers["epoch"], numbers["offset"]},
           .settings = texts["settings"],
           .data = texts["data"],
           .build = texts["build"],
           .sample_order = static_cast<int>(numbers["sample_order"]),
           .classes = config::classes_in(texts),
           .validation_data = texts["validation_data"],
           .reading = texts["reading"]},
          texts["precision"],
          texts["terms"]};
}

void JoinConfig::require(const std::string& own_requirements) const {
  const std::vector<std::string> own = split(own_requirements, '\n');
  std::vector<std::string> jobs = split(requirements, '\n');
  jobs.resize(own.size());
  for (std::size_t i = 0; i < own.size(); ++i) {
    if (own[i] == jobs[i]) continue;
    throw BadInput("cannot join the job, which has ({}) where this worker has ({})", jobs[i],
                   own[i]);
  }
}

}  // namespace trainerd::train
