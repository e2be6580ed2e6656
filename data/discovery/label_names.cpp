#include "data/discovery/label_names.h"

#include <set>

#include "base/encoding.h"
#include "base/text.h"

namespace trainerd::inline data {
namespace {

bool trains(const Label& label) { return label.split <= Split::training; }
bool is_bare_number(const Label& label) { return label.number >= 0 && label.name.empty(); }

// This visits the labels of the training split first.
template <class Visit>
void for_each_label(Reading& reading, const Visit& visit) {
  for (const bool is_training : {true, false}) {
    for (ScannedSource& part : reading.parts) {
      for (Label& label : part.scan.labels) {
        if (label.split != Split::unused && trains(label) == is_training) visit(label);
      }
    }
  }
}

// A negative label usually marks an unlabeled image. But -1 and 1 alone are two classes.
void name_negative_labels(Reading& reading, const DataOptions& options) {
  std::set<std::string> values;
  const bool has_training = reading.provides({Split::training, Split::unnamed});
  for_each_label(reading, [&](const Label& label) {
    if (!label.is_missing() && trains(label) == has_training) values.insert(label.text());
  });
  const bool are_classes =
      options.layout.labels_are_classes() || values == std::set<std::string>{"-1", "1"};
  const std::vector<std::string>& known =
      options.known_classes ? options.known_classes->names : reading.class_list.names;
  for_each_label(reading, [&](Label& label) {
    if (label.number.value_or(0) >= 0) return;
    if ((are_classes && !options.known_classes) || std::ranges::count(known, label.text()) > 0)
      label = {std::nullopt, label.text(), label.split};
  });
}

// Numeric labels get their listed names, so that they match a class map in another order. A list
// that itself holds the numbers gives only their order.
bool name_from_list(Reading& reading) {
  const std::vector<std::string>& listed = reading.class_list.names;
  std::set<Index> numbers;
  for_each_label(reading, [&](const Label& label) {
    if (is_bare_number(label)) numbers.insert(*label.number);
  });
  const std::set names(listed.begin(), listed.end());
  const Index count = std::ssize(listed);
  if (numbers.empty() || std::ssize(names) != count) return false;
  const bool is_order =
      reading.class_list.is_from_flag &&
      std::ranges::all_of(numbers, [&](Index n) { return names.contains(std::to_string(n)); });
  const Index first = !numbers.contains(0) && numbers.contains(count) ? 1 : 0;
  if (!is_order && *numbers.rbegin() - first >= count) return false;
  for_each_label(reading, [&](Label& label) {
    if (!is_bare_number(label)) return;
    label.name = is_order ? label.text() : listed[*label.number - first];
    if (is_order) label.number.reset();
  });
  return true;
}

// Where a training table's numbers match its class folders, the folders name the numbers in every
// split. A validation table whose own folders have those names keeps its own numbering.
bool name_from_folders(Reading& reading) {
  std::map<Index, std::string> by_number;
  std::set<std::string> known;
  const auto folder_of = [](const ScannedSource& part, std::size_t label) {
    const std::vector<std::string>& names = part.facts().folder_names;
    const bool has_name =
        names.size() == part.scan.labels.size() && !Label::of(names[label]).number;
    return has_name ? names[label] : "";
  };
  for (const ScannedSource& part : reading.parts) {
    for (std::size_t i = 0; i < part.scan.labels.size(); ++i) {
      const Label& label = part.scan.labels[i];
      if (!trains(label)) continue;
      known.insert(is_bare_number(label) ? folder_of(part, i) : label.name);
      if (is_bare_number(label) && !folder_of(part, i).empty())
        by_number.emplace(*label.number, folder_of(part, i));
    }
  }
  known.erase("");
  bool has_named = false;
  for (ScannedSource& part : reading.parts) {
    for (std::size_t i = 0; i < part.scan.labels.size(); ++i) {
      Label& label = part.scan.labels[i];
      if (!is_bare_number(label)) continue;
      if (!trains(label) && known.contains(folder_of(part, i))) {
        label = {std::nullopt, folder_of(part, i), label.split};
      } else if (by_number.contains(*label.number)) {
        label.name = by_number.at(*label.number);
        has_named = true;
      }
    }
  }
  return has_named;
}

// The first spelling stays as it is, because the order of the classes depends on it.
void unify_spellings(Reading& reading, const DataOptions& options) {
  std::map<std::string, std::string> spellings;
  const auto first_spelling = [&](const std::string& name) {
    return spellings.try_emplace(composed(name), name).first->second;
  };
  std::set<std::string_view> known;
  if (options.known_classes)
    known.insert(options.known_classes->names.begin(), options.known_classes->names.end());
  for (const std::string_view name : known) first_spelling(std::string(name));
  for_each_label(reading, [&](Label& label) {
    if (!label.name.empty() && !known.contains(label.name)) label.name = first_spelling(label.name);
  });
  for (std::string& name : reading.class_list.names) name = first_spelling(name);
}

}  // namespace

std::string unify_labels(Reading& reading, const DataOptions& options) {
  ClassList& list = reading.class_list;
  for (const ScannedSource& part : reading.parts) {
    if (part.scan.class_names.empty() || list.is_from_flag) continue;
    list = {part.name(), part.scan.class_names};
    break;
  }
  name_negative_labels(reading, options);
  std::string origin = name_from_list(reading) ? list.path : "";
  bool has_numbers = false;
  for_each_label(reading, [&](const Label& label) { has_numbers |= is_bare_number(label); });
  const bool names_some =
      std::set(list.names.begin(), list.names.end()).size() == list.names.size();
  if (has_numbers && list.is_from_flag) {
    throw BadInput("{} lists {}, which is too few for the numbers in the labels", list.path,
                   count_of(std::ssize(list.names), "name"));
  }
  if (origin.empty() && !list.is_from_flag && !list.names.empty()) {
    reading.leave_unused(list.path,
                         !has_numbers ? "is ignored, because the labels are names already"
                         : names_some ? "is ignored, because it has too few names for the labels"
                                      : "is ignored, because it has a name twice");
  }
  if (has_numbers && name_from_folders(reading))
    origin = "the folders that the table's images are in";
  unify_spellings(reading, options);
  return list.is_from_flag ? list.path : origin;
}

}  // namespace trainerd::inline data
