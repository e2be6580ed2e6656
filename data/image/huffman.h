// These classes decode the Huffman codes of a sequential JPEG. That is most of the cost of a crop,
// because everything above and beside the crop must be decoded too. libjpeg takes an unpredictable
// branch for each symbol. This decoder looks up a symbol's whole effect and branches only at the
// end of a block, so it gives the same coefficients in half the time.

#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "base/index.h"

namespace trainerd::inline data {

class HuffmanTable {
 public:
  static constexpr int kLookupBits = 11;

  struct Symbol {
    std::uint8_t bits = 0;     // This counts code and value bits. It is 0 for a long code.
    std::uint8_t advance = 0;  // This is the zigzag step. End-of-block steps past the end.
    std::uint16_t mask = 0;    // The mask selects the value's bits.
  };

  // The arguments come from a DHT segment: the number of codes of each length, and their symbols.
  HuffmanTable(std::span<const std::uint8_t, 16> counts, std::span<const std::uint8_t> symbols,
               bool is_ac);

  // The next code must be in the highest bits. This throws BadRecord for an invalid code.
  Symbol at(std::uint64_t bits) const {
    const Symbol symbol = short_codes_[bits >> (64 - kLookupBits)];
    if (symbol.bits == 0) [[unlikely]] {
      return long_code(bits >> 48);
    }
    return symbol;
  }

 private:
  struct LongCode {
    std::uint32_t end;  // The 16-bit numbers that begin with this code end here.
    Symbol symbol;
  };

  Symbol long_code(std::uint32_t bits) const;

  std::array<Symbol, 1 << kLookupBits> short_codes_{};
  std::vector<LongCode> long_codes_;
};

class HuffmanScan {
 public:
  // A Block names the tables for one block of a minimum coded unit (MCU).
  struct Block {
    const HuffmanTable* dc;
    const HuffmanTable* ac;
    int component;
  };
  using Coefficients = std::int16_t[64];

  // `data` begins after the scan's header. `restart_interval` is 0 if there are no restart markers.
  HuffmanScan(std::string_view data, std::vector<Block> blocks, Index restart_interval);

  // This decodes the next MCU into zeroed blocks, or skips it if `into` is null. It throws
  // BadRecord for damaged data.
  void read_unit(Coefficients* const* into);

 private:
  template <bool StoresCoefficients>
  void decode_unit(Coefficients* const* into);

  std::vector<Block> blocks_;
  Index restart_interval_;
  std::vector<std::uint8_t> data_;  // Byte stuffing and markers have been removed.
  std::vector<Index> interval_ends_;
  Index interval_ = 0;
  Index units_ = 0;  // This counts the MCUs read since the last restart.
  Index position_bits_ = 0;
  std::array<std::uint32_t, 4> last_dc_{};
};

}  // namespace trainerd::inline data
