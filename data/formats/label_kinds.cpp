#include "data/formats/label_kinds.h"

#include <array>

#include "base/encoding.h"
#include "base/text.h"

namespace trainerd::inline data {
namespace {

constexpr Index kFewClasses = 20;
constexpr const char* kTakeAsClasses =
    "Otherwise choose another column with --label_column, or give --task=classification to take "
    "each "
    "different label as a class";

bool has_fraction(const Label& label) {
  std::string text = label.name;
  std::ranges::replace(text, ',', '.');  // Many locales write a decimal comma.
  return parse_number<double>(text).has_value();
}

bool names_a_quantity(std::string_view heading) {
  const std::string letters = letters_of(heading);
  const auto ends_it = [&](const char* word) { return letters.ends_with(word); };
  return is_among(letters, {"age", "boneage", "count", "value", "year"}) ||
         std::ranges::any_of(std::array{"price", "score", "weight", "angle"}, ends_it);
}

// Returns a label that shows that the labels are measurements, or else null.
const Label* measurement_among(const std::set<Label>& labels, Index rows,
                               std::string_view heading) {
  constexpr Index kFewGrades = 10;
  const Index count = std::ssize(labels);
  const Index whole =
      std::ranges::count_if(labels, [](const Label& l) { return l.number.has_value(); });
  const Index fractions = std::ranges::count_if(labels, has_fraction);
  if (10 * (whole + fractions) < 9 * count) return nullptr;
  const bool is_quantity = names_a_quantity(heading);
  if (fractions > 0 && (count > kFewClasses || 2 * count > rows || is_quantity))
    return &*std::ranges::find_if(labels, has_fraction);
  const bool has_many = is_quantity ? count > kFewGrades : count > kFewClasses && 2 * count > rows;
  return has_many && count < rows ? &*labels.rbegin() : nullptr;
}

std::vector<std::string> tags_in(std::string text) {
  std::ranges::replace_if(
      text, [](char c) { return std::string_view(",;|+").find(c) != std::string_view::npos; }, ' ');
  std::vector<std::string> tags = split(text, ' ');
  std::erase(tags, "");
  return tags;
}

// A class name may have several words too. Tags differ in that they also occur alone, or in that a
// few of them combine into many labels of different lengths.
const Label* tag_list_among(const std::set<Label>& labels, std::string_view heading) {
  std::set<std::string> alone;
  std::map<std::string, Index> all_tags;  // Each has the number of labels that it is in.
  std::set<std::size_t> lengths;
  for (const Label& label : labels) {
    if (label.name.starts_with('[') && label.name.ends_with(']') &&
        label.name.find(',') != std::string::npos) {
      return &label;
    }
    const std::vector<std::string> tags = tags_in(label.text());
    if (tags.size() == 1) alone.insert(tags[0]);
    for (const std::string& tag : tags) ++all_tags[tag];
    lengths.insert(tags.size());
  }
  const Label* combined = nullptr;
  const Label* several = nullptr;
  Index evidence = 0;
  for (const Label& label : labels) {
    const std::vector<std::string> tags = tags_in(label.name);
    if (tags.size() < 2) continue;
    several = &label;
    const bool is_marked =
        letters_of(heading) == "tags" || label.name.find('|') != std::string::npos;
    if (is_marked && std::ranges::any_of(tags, [&](const auto& tag) { return all_tags[tag] > 1; }))
      return &label;
    if (!std::ranges::all_of(tags, [&](const std::string& tag) { return alone.contains(tag); }))
      continue;
    combined = &label;
    // One name like "shirt dress" beside "shirt" and "dress" is no proof, but "cat|dog" is.
    evidence += label.name.find_first_of(",;|") == std::string::npos ? 1 : 2;
  }
  if (evidence >= 2 && 10 * evidence >= std::ssize(labels)) return combined;
  return lengths.size() > 1 && 2 * labels.size() > 3 * all_tags.size() ? several : nullptr;
}

std::set<Label> distinct_labels(const Scan& scan) {
  std::set<Label> labels;
  for (const Label& label : scan.labels) labels.insert({label.number, label.name});
  return labels;
}

// Some tables give an image one row for each of its tags or objects.
const char* image_with_several_labels(const Scan& scan) {
  std::vector<std::pair<std::size_t, const Record*>> by_path;
  by_path.reserve(scan.records.size());
  for (const Record& record : scan.records)
    by_path.emplace_back(std::hash<std::string_view>()(scan.path_of(record)), &record);
  std::ranges::sort(by_path);
  const char* example = nullptr;
  Index repeats = 0;
  for (std::size_t i = 1; i < by_path.size(); ++i) {
    const Record& record = *by_path[i].second;
    if (by_path[i].first != by_path[i - 1].first ||
        scan.labels[record.label].text() == scan.labels[by_path[i - 1].second->label].text()) {
      continue;
    }
    ++repeats;
    example = scan.path_of(record).data();
  }
  return repeats >= 5 && 10 * repeats > std::ssize(by_path) ? example : nullptr;
}

}  // namespace

std::string objection_to_values(const std::set<Label>& labels, Index rows, std::string_view heading,
                                std::string_view source) {
  if (const Label* label = measurement_among(labels, rows, heading)) {
    return fmt::format(
        "has measurements such as {} in {}, with {} different values for {}. To predict them, give "
        "--task=regression. {}",
        label->text(), source, labels.size(), count_of(rows, "image"), kTakeAsClasses);
  }
  const Label* label = tag_list_among(labels, heading);
  if (label == nullptr) return "";
  return fmt::format(
      "has lists of tags such as '{}' in {}. For multi-label training, give --task=multilabel. {}",
      label->name, source, kTakeAsClasses);
}

std::string doubt_about_labels(const Scan& scan) {
  const std::set<Label> labels = distinct_labels(scan);
  const auto is_numeric = [](const Label& label) { return label.number || has_fraction(label); };
  if (scan.table.has_certain_labels || scan.table.label_heading.empty() ||
      !std::ranges::all_of(labels, is_numeric))
    return "";
  if (std::ssize(labels) <= kFewClasses && std::ranges::none_of(labels, has_fraction)) return "";
  return fmt::format(
      "has {} different numbers in {}, and each is taken as a class. If they are measurements, "
      "give --task=regression. --label_column confirms the column",
      labels.size(), scan.table.labels_from);
}

std::string objection_to_labels(const Scan& scan, std::string_view heading) {
  constexpr Index kEnoughRows = 8;
  const std::set<Label> labels = distinct_labels(scan);
  const Index rows = std::ssize(scan.records);
  std::string objection = objection_to_values(labels, rows, heading, scan.table.labels_from);
  if (!objection.empty()) return objection;
  if (rows >= kEnoughRows && std::ssize(labels) == rows) {
    return fmt::format(
        "gives each of its {} images a class of its own in {}. If they are measurements, give "
        "--task=regression. {}",
        rows, scan.table.labels_from, kTakeAsClasses);
  }
  if (const char* image = image_with_several_labels(scan)) {
    return fmt::format(
        "has several rows with different labels for many images, such as {}. For multi-label "
        "training, give --task=multilabel. {}",
        image, kTakeAsClasses);
  }
  return "";
}

void LabelComparison::add(const std::string& ours, const std::string& theirs,
                          std::string_view image) {
  if (!pairs_.try_emplace({ours, theirs}, image).second) return;
  ours_.insert(ours);
  theirs_.insert(theirs);
}

bool LabelComparison::is_one_to_one() const {
  return pairs_.size() == ours_.size() && pairs_.size() == theirs_.size();
}

// Two sources conflict if they share much of their vocabulary, and yet differ on an image.
std::optional<LabelComparison::Pair> LabelComparison::conflict() const {
  const auto plain = [](const std::string& label) {
    std::string text = lower_case(composed(Label::of(label).text()));
    std::ranges::replace_if(
        text, [](char c) { return c == '_' || c == '-'; }, ' ');
    return text;
  };
  std::set<std::string> words;
  for (const std::string& label : ours_) words.insert(plain(label));
  std::set<std::string> their_words;
  for (const std::string& label : theirs_) their_words.insert(plain(label));
  const auto is_shared = [&](const std::string& label) { return words.contains(plain(label)); };
  const Index shared = std::ranges::count_if(theirs_, is_shared);
  if (2 * shared <= std::min(std::ssize(ours_), std::ssize(theirs_))) return std::nullopt;
  // One source may count from 0 and the other from 1.
  if (is_one_to_one() && shared < std::ssize(theirs_) && Label::of(*ours_.begin()).number)
    return std::nullopt;
  for (const auto& [pair, image] : pairs_) {
    const bool is_in_both = is_shared(pair.second) || their_words.contains(plain(pair.first));
    if (is_in_both && plain(pair.first) != plain(pair.second)) return pair;
  }
  return std::nullopt;
}

Agreement LabelComparison::agreement() const {
  if (conflict()) return Agreement::conflicting;
  if (theirs_.size() < 2) return Agreement::unknown;
  return is_one_to_one() ? Agreement::same : Agreement::unrelated;
}

std::string LabelComparison::example(std::string_view ours, std::string_view theirs) const {
  if (pairs_.empty()) return "";
  const Pair pair = conflict().value_or(pairs_.begin()->first);
  return fmt::format("{} is '{}' in {} and '{}' in {}", pairs_.at(pair), pair.first, ours,
                     pair.second, theirs);
}

}  // namespace trainerd::inline data
