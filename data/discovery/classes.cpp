#include "data/discovery/classes.h"

#include <set>

#include "base/text.h"
#include "data/formats/scan.h"

namespace trainerd::inline data {
namespace {

std::set<Index> numbers_in(const std::vector<Label>& labels) {
  std::set<Index> numbers;
  for (const Label& label : labels) {
    if (label.number) numbers.insert(*label.number);
  }
  return numbers;
}

// Names sort as in torchvision's ImageFolder, unless all are numbers, which sort by value.
std::vector<std::string> sorted_names(const std::vector<Label>& labels) {
  std::set<std::string> distinct;
  for (const Label& label : labels) distinct.insert(label.text());
  std::vector<std::string> names(distinct.begin(), distinct.end());
  if (std::all_of(names.begin(), names.end(), parse_number<Index>)) {
    std::ranges::stable_sort(names, {}, parse_number<Index>);
  }
  return names;
}

// The result is empty if the numbers are so sparse that they must be IDs rather than indices.
std::optional<ClassMap> range_map(const std::vector<Label>& labels,
                                  const std::vector<std::string>& listed, Index count) {
  const std::set<Index> numbers = numbers_in(labels);
  const Index highest = *numbers.rbegin();
  const bool is_sparse = highest > 1024 + 4 * std::ssize(numbers) && highest > std::ssize(listed);
  if (is_sparse && (count == 0 || count == std::ssize(numbers))) return std::nullopt;
  if (count == 0 && std::ssize(listed) >= highest + (numbers.contains(0) ? 1 : 0)) {
    count = std::ssize(listed);
  }
  const Index first = !numbers.contains(0) && numbers.contains(count > 0 ? count : 1) ? 1 : 0;
  ClassMap map = ClassMap::numbered(count > 0 ? count : highest + 1 - first, first);
  std::vector<std::string> names = std::ssize(listed) == map.size() ? listed : map.names;
  for (const Label& label : labels) {
    const Index index = label.number.value_or(-1) - first;
    if (!label.name.empty() && index >= 0 && index < map.size()) names[index] = label.name;
  }
  if (std::set(names.begin(), names.end()).size() == names.size()) map.names = names;
  return map;
}

// Some ImageNet converters number one split from 0 and the other from 1.
bool differ_by_one(const std::set<Index>& ours, const std::set<Index>& theirs) {
  constexpr Index kMinClasses = 3;
  const Index count = std::ssize(ours);
  const auto is_range = [&](const std::set<Index>& numbers) {
    return std::ssize(numbers) == count && *numbers.rbegin() - *numbers.begin() == count - 1;
  };
  return count >= kMinClasses && is_range(ours) && is_range(theirs) &&
         *ours.begin() + *theirs.begin() == 1;
}

ClassMap name_map(const std::vector<Label>& training, const std::vector<Label>& validation,
                  Index count) {
  ClassMap map{sorted_names(training)};
  // Classes that appear only in validation come last, so that they shift no training class.
  const std::vector<Index> known = map.classes_of(validation);
  std::vector<Label> others;
  for (std::size_t i = 0; i < validation.size(); ++i) {
    if (known[i] < 0 && !validation[i].name.empty()) others.push_back(validation[i]);
  }
  for (const std::string& name : sorted_names(others)) map.names.push_back(name);
  if (count > 0 && count < map.size()) {
    throw BadInput("the data has {} classes, from '{}' to '{}', but --num_classes is {}",
                   map.size(), map.names.front(), map.names.back(), count);
  }
  while (map.size() < count) map.names.push_back(fmt::format("unused {}", map.size()));
  return map;
}

}  // namespace

ClassMap ClassMap::numbered(Index count, Index first) {
  ClassMap map{std::vector<std::string>(count), first};
  for (Index i = 0; i < count; ++i) map.names[i] = std::to_string(first + i);
  return map;
}

ClassMap ClassMap::of(const std::vector<Label>& training, const std::vector<Label>& validation,
                      const std::vector<std::string>& listed, Index count) {
  if (training.empty()) return validation.empty() ? ClassMap() : of(validation, {}, listed, count);
  std::optional<ClassMap> map;
  if (std::ranges::all_of(training, [](const Label& l) { return l.number.has_value(); })) {
    std::vector<Label> all = training;
    if (!differ_by_one(numbers_in(training), numbers_in(validation))) {
      all.insert(all.end(), validation.begin(), validation.end());
    }
    map = range_map(all, listed, count);
  }
  if (!map) map = name_map(training, validation, count);
  if (map->size() > Record::kMaxLabels) {
    throw BadInput("the data has {} classes, but the limit is {}", map->size(), Record::kMaxLabels);
  }
  return *map;
}

std::vector<Index> ClassMap::classes_of(const std::vector<Label>& labels) const {
  std::map<std::string_view, Index> by_name;
  std::map<Index, Index> by_value;
  for (Index i = 0; i < size(); ++i) {
    by_name.emplace(names[i], i);
    if (const std::optional<Index> value = parse_number<Index>(names[i]))
      by_value.emplace(*value, i);
  }
  // Another copy of the data may start its numbers at 1 where this one started at 0, or vice versa.
  const std::set<Index> numbers = numbers_in(labels);
  const bool has_zero = numbers.contains(0);
  const Index first = has_zero == numbers.contains(size()) ? first_number.value_or(0) : !has_zero;
  const bool names_are_values = !first_number && 2 * std::ssize(by_value) > size();

  // Once any name matches, a number is trusted only if it also appears with a matching name.
  std::map<Index, Index> class_by_number;
  for (const Label& label : labels) {
    const auto named = by_name.find(label.name);
    if (label.number && named != by_name.end())
      class_by_number.emplace(*label.number, named->second);
  }

  std::vector<Index> classes;
  for (const Label& label : labels) {
    const auto named = by_name.find(label.text());
    const bool goes_by_name = !label.name.empty() || !first_number;
    const std::optional<Index> number =
        label.number ? label.number : parse_number<Index>(label.name);
    if (named != by_name.end() && goes_by_name) {
      classes.push_back(named->second);
    } else if (label.number && !label.name.empty() && !class_by_number.empty()) {
      classes.push_back(class_by_number.contains(*label.number) ? class_by_number.at(*label.number)
                                                                : -1);
    } else if (names_are_values || (!label.number && !first_number)) {
      classes.push_back(number && by_value.contains(*number) ? by_value.at(*number) : -1);
    } else {
      classes.push_back(number && *number >= first && *number - first < size() ? *number - first
                                                                               : -1);
    }
  }
  return classes;
}

}  // namespace trainerd::inline data
