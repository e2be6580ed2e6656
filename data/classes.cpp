#include "data/classes.h"

#include <set>

#include "base/text.h"
#include "data/formats/scan.h"

namespace trainerd {
namespace {

std::set<Index> numbers_in(const std::vector<Label>& labels) {
  std::set<Index> numbers;
  for (const Label& label : labels) {
    if (label.number) numbers.insert(*label.number);
  }
  return numbers;
}

std::string text_of(const Label& label) {
  return label.name.empty() ? std::to_string(label.number.value_or(0)) : label.name;
}

// In torchvision's order, but for names that are all numbers.
std::vector<std::string> sorted_names(const std::vector<Label>& labels) {
  std::set<std::string> distinct;
  for (const Label& label : labels) distinct.insert(text_of(label));
  std::vector<std::string> names(distinct.begin(), distinct.end());
  if (std::all_of(names.begin(), names.end(), parse_number<Index>)) {
    std::stable_sort(names.begin(), names.end(), [](const std::string& a, const std::string& b) {
      return parse_number<Index>(a) < parse_number<Index>(b);
    });
  }
  return names;
}

// Nothing for numbers so far apart that they are identifiers.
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

// Whether one split counts from 0 and the other from 1, as ImageNet's converters do.
bool differ_by_one(const std::set<Index>& ours, const std::set<Index>& theirs) {
  constexpr Index kFewestTelling = 3;
  const Index count = std::ssize(ours);
  const auto is_range = [&](const std::set<Index>& numbers) {
    return std::ssize(numbers) == count && *numbers.rbegin() - *numbers.begin() == count - 1;
  };
  return count >= kFewestTelling && is_range(ours) && is_range(theirs) &&
         *ours.begin() + *theirs.begin() == 1;
}

ClassMap name_map(const std::vector<Label>& training, const std::vector<Label>& validation,
                  Index count) {
  ClassMap map{sorted_names(training)};
  // Classes that only the validation has come last, so that they shift no other.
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
  if (std::all_of(training.begin(), training.end(), [](const Label& l) { return l.number; })) {
    std::vector<Label> all = training;
    if (!differ_by_one(numbers_in(training), numbers_in(validation))) {
      all.insert(all.end(), validation.begin(), validation.end());
    }
    map = range_map(all, listed, count);
  }
  if (!map) map = name_map(training, validation, count);
  if (map->size() > Record::kMostLabels) {
    throw BadInput("the data has {} classes, and the limit is {}", map->size(),
                   Record::kMostLabels);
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
  // Another copy of the data may count from the other of 0 and 1.
  const std::set<Index> numbers = numbers_in(labels);
  const bool has_zero = numbers.contains(0);
  const Index first = has_zero == numbers.contains(size()) ? first_number.value_or(0) : !has_zero;
  const bool names_are_values = !first_number && 2 * std::ssize(by_value) > size();

  // Once some names match, numbers count only as far as those names vouch for them.
  std::map<Index, Index> vouched;
  for (const Label& label : labels) {
    const auto named = by_name.find(label.name);
    if (label.number && named != by_name.end()) vouched.emplace(*label.number, named->second);
  }

  std::vector<Index> classes;
  for (const Label& label : labels) {
    const auto named = by_name.find(text_of(label));
    const bool goes_by_name = !label.name.empty() || !first_number;
    const std::optional<Index> number =
        label.number ? label.number : parse_number<Index>(label.name);
    if (named != by_name.end() && goes_by_name) {
      classes.push_back(named->second);
    } else if (label.number && !label.name.empty() && !vouched.empty()) {
      classes.push_back(vouched.contains(*label.number) ? vouched.at(*label.number) : -1);
    } else if (names_are_values || (!label.number && !first_number)) {
      classes.push_back(number && by_value.contains(*number) ? by_value.at(*number) : -1);
    } else {
      classes.push_back(number && *number >= first && *number - first < size() ? *number - first
                                                                               : -1);
    }
  }
  return classes;
}

}  // namespace trainerd
