#include "daemon/job/opening.h"

#include <map>

#include "base/log.h"
#include "base/text.h"
#include "comm/agree.h"
#include "daemon/launch/machine.h"

namespace trainerd {
namespace {

void warn_of_twins(const ClassMap& classes) {
  std::map<std::string, const std::string*> by_letters;
  for (const std::string& name : classes.names) {
    std::string letters = lower_case(name);
    std::erase_if(letters, [](char c) {
      return std::string_view(" \t._").find(c) != std::string_view::npos;
    });
    const auto [twin, is_new] = by_letters.emplace(letters, &name);
    // Letters and numbers may differ in just such ways.
    if (is_new || letters.size() < 2 || parse_number<Index>(letters)) continue;
    return log_warning(fmt::format("'{}' and '{}' are two classes. Should they be one?",
                                   printable(*twin->second), printable(name)));
  }
}

}  // namespace

Data open_together(DataOptions options, Exchange& exchange) {
  options.most_held_bytes = free_memory_bytes();
  Data data = open_data(options, {exchange.rank(), exchange.size(),
                                  [&](std::string_view own) { return gather_text(exchange, own); },
                                  [&](const Peers::Work& work) { together(exchange, work); }});
  require_same(exchange, "data", data.fingerprint);
  require_same(exchange, "number of validation samples",
               std::to_string(data.validation ? data.validation->size() : 0));
  return data;
}

void warn_of_odd_classes(const Data& data, bool balances_classes) {
  constexpr Index kLopsided = 5;
  warn_of_twins(data.classes);
  if (!data.training) return;
  std::vector<Index> counts = class_counts(*data.training, data.classes.size());
  if (const auto empty = std::find(counts.begin(), counts.end(), 0); empty != counts.end()) {
    log_warning(fmt::format("training has no sample of {} of the {} classes, such as '{}'",
                            std::count(empty, counts.end(), 0), counts.size(),
                            printable(data.classes.names[empty - counts.begin()])));
  }
  std::erase(counts, 0);
  const auto [fewest, most] = std::minmax_element(counts.begin(), counts.end());
  if (balances_classes || *most < kLopsided * *fewest) return;
  log_warning(fmt::format(
      "classes have from {} to {} samples. --class_weights=balanced makes them count the same",
      *fewest, *most));
}

}  // namespace trainerd
