#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "base/index.h"

namespace trainerd {

// Decodes the Huffman codes of a sequential JPEG, which is most of the cost of a crop: all that
// lies above and beside it must be decoded too. libjpeg's decoder branches on each symbol, and
// nothing predicts those branches. This one looks up a symbol's whole effect, and has no branch but
// at the end of a block. It gives the same coefficients in half the time.

class HuffmanTable {
 public:
  static constexpr int kLookupBits = 11;

  // What a code stands for.
  struct Symbol {
    std::uint8_t bits = 0;     // Of the code and the value after it. 0 for a longer code.
    std::uint8_t advance = 0;  // In zigzag order. The end of a block goes past its last place.
    std::uint16_t mask = 0;    // Of the value's bits.
  };

  // As a DHT segment has it: how many codes there are of 1 to 16 bits, and their symbols.
  HuffmanTable(std::span<const std::uint8_t, 16> counts, std::span<const std::uint8_t> symbols,
               bool is_ac);

  // The next bits are the highest. Throws BadRecord.
  Symbol at(std::uint64_t bits) const {
    const Symbol symbol = short_codes_[bits >> (64 - kLookupBits)];
    if (symbol.bits == 0) [[unlikely]] {
      return long_code(bits >> 48);
    }
    return symbol;
  }

 private:
  struct LongCode {
    std::uint32_t end;  // Of the 16-bit numbers that begin with it.
    Symbol symbol;
  };

  Symbol long_code(std::uint32_t bits) const;

  std::array<Symbol, 1 << kLookupBits> short_codes_{};
  std::vector<LongCode> long_codes_;
};

class HuffmanScan {
 public:
  // What one block of a minimum coded unit is coded with.
  struct Block {
    const HuffmanTable* dc;
    const HuffmanTable* ac;
    int component;
  };
  using Coefficients = std::int16_t[64];

  // `data` begins after the scan's header. With no restart markers the interval is 0.
  HuffmanScan(std::string_view data, std::vector<Block> blocks, Index restart_interval);

  // Decodes the next unit into blocks of zeros, or passes over it if there are none. Throws
  // BadRecord.
  void read_unit(Coefficients* const* into);

 private:
  template <bool Keeps>
  void decode_unit(Coefficients* const* into);

  std::vector<Block> blocks_;
  Index restart_interval_;
  std::vector<std::uint8_t> data_;  // Without stuffing and markers.
  std::vector<Index> interval_ends_;
  Index interval_ = 0;
  Index units_ = 0;  // Of this interval.
  Index position_bits_ = 0;
  std::array<std::uint32_t, 4> last_dc_{};
};

}  // namespace trainerd
