#pragma once

#if __has_include(<catch2/catch_test_macros.hpp>)
#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
using Catch::Approx;
#else
#define CATCH_CONFIG_DISABLE_MATCHERS
#include <catch2/catch.hpp>
#endif

#include <string>

#include "base/error.h"
#include "base/text.h"

// The message of the `Thrown` that `work` throws, or "nothing was thrown".
template <class Thrown = trainerd::BadInput, class Work>
std::string message_of(const Work& work) {
  try {
    work();
  } catch (const Thrown& error) {
    return error.what();
  }
  return "nothing was thrown";
}

#define CHECK_NONE(faults)                                \
  do {                                                    \
    const std::string all = trainerd::join(faults, "\n"); \
    INFO(all);                                            \
    CHECK(all.empty());                                   \
  } while (false)

#define CHECK_SAYS(text, words)                   \
  do {                                            \
    const std::string said = (text);              \
    INFO(said);                                   \
    CHECK(said.find(words) != std::string::npos); \
  } while (false)
