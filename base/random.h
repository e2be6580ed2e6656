// Every random number is a pure function of the seed and of its purpose, so none depends on a rank,
// a thread or the clock. Resumed runs rely on these functions, so their results must never change.
#pragma once

#include <array>
#include <cstdint>

#include "base/index.h"

namespace trainerd {

using RandomBlock = std::array<std::uint32_t, 4>;

// This is the Philox4x32-10 generator (Salmon, Moraes, Dror and Shaw, 2011).
constexpr RandomBlock philox(RandomBlock counter, std::uint64_t key) {
  auto key_low = static_cast<std::uint32_t>(key);
  auto key_high = static_cast<std::uint32_t>(key >> 32);
  for (int round = 0; round < 10; ++round) {
    const std::uint64_t first = std::uint64_t{0xD2511F53} * counter[0];
    const std::uint64_t second = std::uint64_t{0xCD9E8D57} * counter[2];
    counter = {static_cast<std::uint32_t>(second >> 32) ^ counter[1] ^ key_low,
               static_cast<std::uint32_t>(second),
               static_cast<std::uint32_t>(first >> 32) ^ counter[3] ^ key_high,
               static_cast<std::uint32_t>(first)};
    key_low += 0x9E3779B9;
    key_high += 0xBB67AE85;
  }
  return counter;
}

enum class Purpose : std::uint32_t {
  weights = 1,
  order = 2,
  dropout = 3,
  synthetic = 4,
  lanes = 5,
  stand_in = 6,
  crop = 7,
  colour = 8,
  erasing = 9,
  mixing = 10,
  holdout = 11,
  drop_path = 12,
  auto_augment = 13,
  bootstrap = 14,
};

// Returns 128 random bits for three coordinates, such as step, sample and layer, each modulo 2^32.
constexpr RandomBlock random_block(std::uint64_t seed, Purpose purpose, Index a, Index b, Index c) {
  return philox({static_cast<std::uint32_t>(purpose), static_cast<std::uint32_t>(a),
                 static_cast<std::uint32_t>(b), static_cast<std::uint32_t>(c)},
                seed);
}

// Maps random bits uniformly onto the open interval (0, 1).
constexpr double to_unit_interval(std::uint32_t bits) { return (bits + 0.5) * 0x1p-32; }

// ElementBits gives 32 random bits for each element of a sample, by two rounds of MurmurHash3's
// finalizer under a Philox key. That is cheap enough to recompute a dropout mask, not store it.
struct ElementBits {
  static constexpr std::uint32_t kFirstMultiplier = 0x85EBCA6B;
  static constexpr std::uint32_t kSecondMultiplier = 0xC2B2AE35;

  RandomBlock key;

  static constexpr std::uint32_t mix(std::uint32_t bits) {
    bits = (bits ^ (bits >> 16)) * kFirstMultiplier;
    bits = (bits ^ (bits >> 13)) * kSecondMultiplier;
    return bits ^ (bits >> 16);
  }
  constexpr std::uint32_t at(std::uint32_t element) const {
    return mix(mix(element + key[0]) ^ key[1]);
  }
};

// A RandomStream draws a sequence of random numbers from one key.
class RandomStream {
 public:
  explicit constexpr RandomStream(RandomBlock key) : bits_{key} {}

  constexpr std::uint32_t bits() { return bits_.at(count_++); }
  constexpr double between(double low, double high) {
    return low + (high - low) * to_unit_interval(bits());
  }
  constexpr bool chance(double probability) { return between(0, 1) < probability; }
  // Returns an integer from 0 to count - 1. `count` may be at most 2^32.
  constexpr Index below(Index count) {
    return static_cast<Index>(bits() * static_cast<std::uint64_t>(count) >> 32);
  }

 private:
  ElementBits bits_;
  std::uint32_t count_ = 0;
};

}  // namespace trainerd
