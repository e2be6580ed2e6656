#include "data/discovery/targets.h"

#include <cmath>
#include <set>

#include "base/checksum.h"
#include "base/encoding.h"
#include "base/text.h"
#include "data/formats/target_cells.h"

namespace trainerd::inline data {
namespace {

// Tables name their columns, and a pack lists its outputs in a file beside the shards.
std::vector<std::string> listed_names(const Reading& reading, TaskKind task) {
  const ScannedSource* first = nullptr;
  for (const ScannedSource& part : reading.parts) {
    if (part.scan.class_names.empty()) continue;
    if (first == nullptr) first = &part;
    const std::vector<std::string>& ours = first->scan.class_names;
    const std::vector<std::string>& theirs = part.scan.class_names;
    if (task != TaskKind::regression || ours == theirs || ours.size() + theirs.size() == 2)
      continue;
    throw BadInput("{} has the columns {}, but {} has {}. Name them with --label_column",
                   first->name(), printable(join(ours, ", ")), part.name(),
                   printable(join(theirs, ", ")));
  }
  const ClassList& list = reading.class_list;
  if (list.is_from_flag || list.task == task) return list.names;
  return first == nullptr ? std::vector<std::string>() : first->scan.class_names;
}

}  // namespace

TargetReader::TargetReader(TaskKind task, Reading& reading, const std::vector<Label>& training,
                           const std::vector<Label>& validation,
                           const std::optional<ClassMap>& known)
    : classes_(known.value_or(ClassMap{.names = {}, .task = {task}})) {
  const std::vector<std::string> listed = listed_names(reading, task);
  const std::vector<Label>& main = training.empty() ? validation : training;
  if (task == TaskKind::regression) {
    choose_columns(main, listed);
  } else {
    for (const std::string& name : classes_.names)
      outputs_.emplace(composed(name), outputs_.size());
    choose_separator(training, validation);
    if (!known) choose_tags(main, listed);
    const char* owner = known            ? "the model"
                        : listed.empty() ? "the training split"
                                         : "the list of tags";
    report_unknown_tags(training, reading, owner);
    report_unknown_tags(validation, reading, owner);
  }
  table_->width = classes_.size();
}

// One separator serves all splits, so that "sea lion" is one tag wherever any cell has a comma.
void TargetReader::choose_separator(const std::vector<Label>& training,
                                    const std::vector<Label>& validation) {
  const auto occurs = [&](char separator) {
    const auto has_it = [&](const Label& label) {
      return label.name.find(separator) != std::string::npos && !label.name.starts_with('[') &&
             !outputs_.contains(composed(label.name));
    };
    return std::ranges::any_of(training, has_it) || std::ranges::any_of(validation, has_it);
  };
  for (const char separator : {'|', ';', ',', ' '}) {
    // In a table with a row for each tag, spaces belong to the tags.
    if (!occurs(separator) || (separator == ' ' && occurs('\n'))) continue;
    separator_ = separator;
    return;
  }
}

std::string TargetReader::describe_separator() const {
  if (!separator_) return "";
  return *separator_ == ' ' ? ", with spaces between the tags"
                            : fmt::format(", with '{}' between the tags", *separator_);
}

std::vector<std::string> TargetReader::items_of(const Label& label) const {
  std::vector<std::string> items;
  for (const std::string& cell : split(label.text(), '\n')) {
    const bool is_one_item = !separator_ || outputs_.contains(composed(cell));
    const std::vector<std::string> parts =
        bracketed_items(cell).value_or(is_one_item ? std::vector{cell} : split(cell, *separator_));
    for (const std::string& part : parts) {
      if (!trim(part).empty()) items.emplace_back(trim(part));
    }
  }
  return items;
}

void TargetReader::choose_tags(const std::vector<Label>& labels,
                               const std::vector<std::string>& listed) {
  classes_.names = listed;
  if (listed.empty()) {
    std::set<std::string> tags;
    for (const Label& label : labels) {
      for (const std::string& tag : items_of(label)) tags.insert(composed(tag));
    }
    classes_.names.assign(tags.begin(), tags.end());
    if (std::all_of(tags.begin(), tags.end(), parse_number<Index>))
      std::ranges::stable_sort(classes_.names, {}, parse_number<Index>);
  }
  for (Index i = 0; i < classes_.size(); ++i) outputs_.emplace(composed(classes_.names[i]), i);
  if (classes_.names.empty() && !labels.empty())
    throw BadInput("no image has a tag. Check --label_column");
}

void TargetReader::report_unknown_tags(const std::vector<Label>& labels, Reading& reading,
                                       const char* owner) const {
  constexpr std::size_t kMaxNamed = 5;
  std::set<std::string> unknown;
  for (const Label& label : labels) {
    for (const std::string& tag : items_of(label)) {
      if (!outputs_.contains(composed(tag))) unknown.insert(tag);
    }
  }
  if (unknown.empty()) return;
  std::vector<std::string> named(unknown.begin(), unknown.end());
  named.resize(std::min(named.size(), kMaxNamed));
  reading.unused.push_back(
      {.path = reading.parts.back().name(),
       .message = fmt::format("{} lacks {} of the data, which cannot be learned or scored: '{}'{}",
                              owner, count_of(std::ssize(unknown), "tag"), join(named, "', '"),
                              unknown.size() > kMaxNamed ? " and more" : ""),
       .is_partly_used = true});
}

void TargetReader::choose_columns(const std::vector<Label>& labels,
                                  const std::vector<std::string>& listed) {
  if (classes_.size() > 0) {
    const bool is_single = classes_.size() == 1 && listed.size() == 1;
    if (listed.empty() || listed == classes_.names || is_single) return;
    throw BadInput(
        "the model predicts {}, but the data has {}. Name the columns with --label_column",
        printable(join(classes_.names, ", ")), printable(join(listed, ", ")));
  }
  classes_.names = listed;
  if (!listed.empty()) return;
  const std::size_t count =
      labels.empty() ? 1 : std::max<std::size_t>(items_of(labels[0]).size(), 1);
  for (std::size_t i = 0; i < count; ++i)
    classes_.names.push_back(count == 1 ? "value" : fmt::format("value{}", i + 1));
}

std::optional<std::vector<double>> TargetReader::row_of(const Label& label) const {
  const std::vector<std::string> items = items_of(label);
  std::vector<double> row(classes_.size());
  if (classes_.task.kind == TaskKind::multilabel) {
    for (const std::string& tag : items) {
      if (const auto output = outputs_.find(composed(tag)); output != outputs_.end())
        row[output->second] = 1;
    }
    return row;
  }
  if (items.size() != row.size()) return std::nullopt;
  for (std::size_t i = 0; i < row.size(); ++i) {
    const std::optional<double> value = measurement_in(items[i]);
    if (!value) return std::nullopt;
    row[i] = *value;
  }
  return row;
}

std::vector<Index> TargetReader::rows_of(const std::vector<Label>& labels) {
  std::vector<double>& values = table_->values;
  const Index width = std::max<Index>(table_->width, 1);
  const Index rows = std::ssize(values) / width + std::ssize(labels);
  if (rows > Record::kMaxLabels || rows * width > TargetTable::kMaxValues) {
    throw BadInput(
        "the data has {} different labels of {}. The limits are {} labels, and {} values in all",
        rows, count_of(width, "value"), Record::kMaxLabels, TargetTable::kMaxValues);
  }
  std::vector<Index> numbers;
  for (const Label& label : labels) {
    const std::optional<std::vector<double>> row = row_of(label);
    if (!row) {
      numbers.push_back(-1);
      continue;
    }
    const std::string_view bytes(reinterpret_cast<const char*>(row->data()),
                                 row->size() * sizeof(double));
    const auto [entry, is_new] = row_numbers_.try_emplace(short_digest(bytes), row_numbers_.size());
    if (is_new) values.insert(values.end(), row->begin(), row->end());
    numbers.push_back(entry->second);
  }
  return numbers;
}

std::string TargetReader::error_of(const Label& label) const {
  if (label.is_missing()) return "has no label";
  return fmt::format(
      "has the label '{}', which is not {}", printable(label.text()),
      classes_.size() == 1 ? "a finite number" : count_of(classes_.size(), "finite number"));
}

void standardize_targets(Data& data) {
  const Dataset& images = data.main();
  const auto count = static_cast<double>(images.size());
  for (Index column = 0; column < data.classes.size(); ++column) {
    const auto value = [&](Index i) { return data.targets->row(images.label(i))[column]; };
    // Distances from the first value are exactly zero in a constant column.
    double shift = 0;
    for (Index i = 0; i < images.size(); ++i) shift += (value(i) - value(0)) / count;
    const double mean = value(0) + shift;
    double variance = 0;
    for (Index i = 0; i < images.size(); ++i)
      variance += (value(i) - mean) * (value(i) - mean) / count;
    if (variance == 0) {
      throw BadInput(
          "'{}' is {} for every training image, so there is nothing to learn. Check --label_column",
          printable(data.classes.names[column]), mean);
    }
    data.classes.task.means.push_back(mean);
    data.classes.task.deviations.push_back(std::sqrt(variance));
  }
}

}  // namespace trainerd::inline data
