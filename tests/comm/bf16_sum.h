#pragma once

#include <vector>

#include "comm/exchange.h"

namespace trainerd {

// For three workers. Each term is rounded on its way, but 256 + 1 + 1 is 258 only if the additions
// are not: bf16 has no 257.
inline bool sums_bf16_in_fp32(Exchange& exchange) {
  std::vector<float> values(200'003);
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = i % 3 == static_cast<std::size_t>(exchange.rank()) ? 256.5F : 1;
  }
  std::vector<float> lone{1 + 0x1p-10F};
  std::ignore = exchange.start(AllReduce{std::span(lone), true});
  exchange.run(AllReduce{std::span(values), true});
  return lone[0] == 3 && std::ranges::count(values, 258) == std::ssize(values);
}

}  // namespace trainerd
