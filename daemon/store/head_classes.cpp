#include "daemon/store/head_classes.h"

#include <algorithm>
#include <map>

#include "base/encoding.h"
#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/config/weights_metadata.h"

namespace trainerd::store {

std::string first_names(const std::vector<std::string>& names) {
  constexpr Index kShown = 5;
  std::vector<std::string> shown;
  for (Index i = 0; i < std::min(kShown, std::ssize(names)); ++i)
    shown.push_back(fmt::format("'{}'", printable(names[i])));
  const Index rest = std::ssize(names) - kShown;
  return join(shown, ", ") + (rest > 0 ? fmt::format(" and {} more", rest) : "");
}

bool has_names(const ClassMap& classes) {
  return classes.size() > 0 &&
         classes != ClassMap::numbered(classes.size(), classes.first_number.value_or(0));
}

std::vector<Index> rows_by_name(const ClassMap& head, const ClassMap& wanted) {
  std::map<std::string, Index> row_of;
  for (Index row = 0; row < head.size(); ++row) {
    const auto [entry, is_new] = row_of.emplace(composed(head.names[row]), row);
    if (!is_new) entry->second = -1;
  }
  std::vector<Index> rows;
  rows.reserve(wanted.names.size());
  for (const std::string& name : wanted.names) {
    const auto entry = row_of.find(composed(name));
    rows.push_back(entry == row_of.end() ? -1 : entry->second);
  }
  return rows;
}

void log_kept_rows(const ClassMap& head, const ClassMap& wanted, const std::vector<Index>& rows) {
  std::vector<std::string> fresh;
  for (Index i = 0; i < wanted.size(); ++i) {
    if (rows[i] < 0) fresh.push_back(wanted.names[i]);
  }
  const std::string counts =
      fmt::format("the weights are for {} classes and the data has {}", head.size(), wanted.size());
  if (std::ssize(fresh) == wanted.size()) {
    return log_info(
        fmt::format("{}. They share no name, so the head is reinitialized: the weights have {}, "
                    "and the data {}",
                    counts, first_names(head.names), first_names(wanted.names)));
  }
  log_info(fmt::format(
      "{}. The head follows the class names: it keeps its weights for {} of them{}", counts,
      wanted.size() - std::ssize(fresh),
      fresh.empty() ? "" : fmt::format(", and starts afresh for {}", first_names(fresh))));
}

void warn_of_moved_names(const ClassMap& head, const ClassMap& given) {
  if (!has_names(head)) return;
  const std::vector<Index> rows = rows_by_name(head, given);
  for (Index output = 0; output < given.size(); ++output) {
    if (rows[output] < 0 || rows[output] == output) continue;
    return log_warning(
        fmt::format("--class_names makes '{}' output {}, but the weights say that it is output {}. "
                    "Leave out the flag to go by the weights",
                    printable(given.names[output]), output, rows[output]));
  }
}

void log_assumed_order(const Path& weights, const ClassMap& classes, bool is_foreign) {
  const std::string assumption = fmt::format(
      "the outputs of {} cannot be matched to the data's classes by name, so they are taken in the "
      "order {}",
      printable(weights.native()), first_names(classes.names));
  constexpr const char* kAdvice =
      "--class_names FILE gives another order, with one name on each line";
  std::vector<std::string> as_text = classes.names;
  std::ranges::sort(as_text);
  const Index output = std::ranges::mismatch(as_text, classes.names).in1 - as_text.begin();
  if (!is_foreign || output == classes.size())
    return log_info(fmt::format("{}. {}", assumption, kAdvice));
  log_warning(
      fmt::format("{}. torchvision's ImageFolder sorts them as text: {}. If it trained these "
                  "weights, output {} "
                  "means '{}' and not '{}'. {}",
                  assumption, first_names(as_text), output, printable(as_text[output]),
                  printable(classes.names[output]), kAdvice));
}

void log_numbered_outputs(const Path& weights, Index count, bool is_foreign) {
  constexpr Index kFirstWithTwoDigits = 10;
  const bool may_mislead =
      is_foreign && count >= kFirstWithTwoDigits && count != config::kImageNetClasses;
  const std::string notice = fmt::format(
      "{} names no classes, so they get the numbers of the model's outputs, from 0. "
      "{}--class_names "
      "FILE names them, with one name on each line",
      printable(weights.native()),
      may_mislead ? "Those are not the numbers of class folders, which torchvision's ImageFolder "
                    "sorts as 0, 1, 10, 11, 2. "
                  : "");
  may_mislead ? log_warning(notice) : log_info(notice);
}

}  // namespace trainerd::store
