#include "daemon/train/data_changes.h"

#include "base/error.h"
#include "base/text.h"
#include "daemon/store/head_classes.h"

namespace trainerd::train {
namespace {

constexpr const char* kNoValidation = "none";

// Data in memory may have no fingerprint of its validation split, so the size stands in for one.
std::string validation_record_of(const Data& data) {
  if (!data.validation) return kNoValidation;
  return data.validation_fingerprint.empty() ? count_of(data.validation->size(), "image")
                                             : data.validation_fingerprint;
}

// The first release kept no record of the validation split, but its history shows if there was one.
std::string validation_change(const store::RunRecord& before, const Data& data) {
  const std::string now = validation_record_of(data);
  if (before.validation_data.empty()) {
    const bool is_gone = before.validation_history.best_step >= 0 && !data.validation;
    return is_gone ? "the run had validation data and now has none" : "";
  }
  if (before.validation_data == now) return "";
  return fmt::format("the validation data was {} and is now {}", before.validation_data, now);
}

std::string reading_of(const Data& data) { return join(data.account.reading_lines(), "\n"); }

// The log keeps a line break only before an indented line.
std::string reading_under(std::string_view title, const std::string& reading) {
  return fmt::format("\n  {}:\n    {}", title, join(split(reading, '\n'), "\n    "));
}

}  // namespace

void record_data(const Data& data, store::RunRecord& record) {
  record.data = data.fingerprint;
  record.classes = data.classes;
  record.validation_data = validation_record_of(data);
  record.reading = reading_of(data);
}

std::string describe_saved_reading(const store::RunRecord& before) {
  if (!before.reading.empty()) return reading_under("The run read", before.reading);
  const std::string classes = store::first_names(before.classes.names);
  return reading_under("The run did not record where its data came from. It read",
                       before.data + (classes.empty() ? "" : ", of the classes " + classes));
}

std::string describe_data_change(const store::RunRecord& before, const Data& data) {
  std::vector<std::string> changes{validation_change(before, data)};
  if (before.data != data.fingerprint) {
    changes.insert(changes.begin(),
                   fmt::format("the data was {} and is now {}", before.data, data.fingerprint));
  }
  if (before.classes.size() > 0 && before.classes.names != data.classes.names) {
    changes.push_back(fmt::format("the classes were {} and are now {}",
                                  store::first_names(before.classes.names),
                                  store::first_names(data.classes.names)));
  }
  std::erase(changes, "");
  return join(changes, "; ");
}

std::string compare_readings(const store::RunRecord& before, const Data& data) {
  const std::string now = reading_of(data);
  if (now.empty()) return "";
  if (now == before.reading) return reading_under("The places are the same as before", now);
  return describe_saved_reading(before) + reading_under("Now it reads", now);
}

void refuse_data_change(const Path& train_dir, const store::RunRecord& before, const Data& data) {
  throw BadInput(
      "{} holds a run on other data: {}. If only the reading has changed, --train_data, "
      "--validation_data, --label_from and the flags for columns bring back the earlier one. "
      "Otherwise choose another --train_dir, or add --allow_changes to resume on the new data.{}",
      train_dir.string(), describe_data_change(before, data), compare_readings(before, data));
}

}  // namespace trainerd::train
