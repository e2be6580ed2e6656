#include "daemon/job/opening.h"

#include "base/log.h"
#include "base/text.h"
#include "comm/agree.h"
#include "daemon/launch/machine.h"

namespace trainerd {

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
