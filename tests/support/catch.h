// This header brings in Catch2 2 or 3, whichever is installed, and adds our own assertions.

#pragma once

#if __has_include(<catch2/catch_test_macros.hpp>)
#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
using Catch::Approx;
#else
#define CATCH_CONFIG_DISABLE_MATCHERS
#include <catch2/catch.hpp>
#endif

#include <cstdio>
#include <string>

#include "base/error.h"
#include "base/text.h"

// Returns the message of the `Thrown` that `work` throws, or "nothing was thrown".
template <class Thrown = trainerd::BadInput, class Work>
std::string message_of(const Work& work) {
  try {
    work();
  } catch (const Thrown& error) {
    return error.what();
  }
  return "nothing was thrown";
}

// Ends the test case. Catch2 2 cannot skip, so tests/support/run-cases looks for the printed line.
#define SKIP_TEST(reason)            \
  do {                               \
    std::puts("\nSKIPPED: " reason); \
    SUCCEED();                       \
    return;                          \
  } while (false)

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
