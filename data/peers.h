#pragma once

#include <functional>
#include <string>
#include <vector>

namespace trainerd {

// The workers that open a data set together. By default there is one.
struct Peers {
  using Work = std::function<void()>;

  int rank = 0;
  int size = 1;
  // Every worker's text, in rank order.
  std::function<std::vector<std::string>(std::string_view)> share = [](std::string_view own) {
    return std::vector<std::string>{std::string(own)};
  };
  // If the work throws an Error on any worker, this throws it on all.
  std::function<void(const Work&)> together = [](const Work& work) { work(); };
};

}  // namespace trainerd
