#include "data/image/huffman.h"

#include <algorithm>
#include <cstring>

#include "data/image/image.h"

namespace trainerd::inline data {
namespace {

constexpr int kMaxValueBits = 11;  // 8-bit samples need no more, so one refill serves two symbols.
constexpr int kLastPosition = 63;
constexpr std::uint8_t kEndOfBlock = 64;
constexpr Index kMaxUnitBytes = 10 * 64 * 4;

// This maps zigzag order to row order. Only zeros or damage land past the end, on the last entry.
constexpr auto kNaturalOrder = [] {
  std::array<std::uint8_t, 2 * kEndOfBlock> order{};
  order.fill(kLastPosition);
  int position = 0;
  for (int diagonal = 0; diagonal < 15; ++diagonal) {
    for (int step = 0; step <= diagonal; ++step) {
      const int row = diagonal % 2 == 0 ? diagonal - step : step;
      if (row < 8 && diagonal - row < 8) order[position++] = row * 8 + diagonal - row;
    }
  }
  return order;
}();

class BitReader {
 public:
  BitReader(const std::uint8_t* data, Index position) : data_(data), next_(data + position / 8) {
    refill();
    bits_ <<= position % 8;
    count_ -= position % 8;
  }
  Index position() const { return (next_ - data_) * 8 - count_; }

  // At least 56 bits are buffered afterwards.
  void refill() {
    std::uint64_t word = 0;
    std::memcpy(&word, next_, sizeof word);
    bits_ |= __builtin_bswap64(word) >> count_;
    next_ += (63 - count_) / 8;
    count_ |= 56;
  }

  // This returns the next coefficient, and advances `position` to its zigzag index.
  int take(const HuffmanTable& table, unsigned& position) {
    const HuffmanTable::Symbol symbol = table.at(bits_);
    const int value = static_cast<int>(bits_ >> (64 - symbol.bits) & symbol.mask);
    bits_ <<= symbol.bits;
    count_ -= symbol.bits;
    position += symbol.advance;
    // The lower half of the values stands for the negative ones.
    return value - (symbol.mask & ((2 * value - symbol.mask) >> 31));
  }

 private:
  const std::uint8_t* data_;
  const std::uint8_t* next_;
  std::uint64_t bits_ = 0;
  unsigned count_ = 0;
};

}  // namespace

HuffmanTable::HuffmanTable(std::span<const std::uint8_t, 16> counts,
                           std::span<const std::uint8_t> symbols, bool is_ac) {
  std::uint32_t code = 0;  // The code is left-aligned in 16 bits.
  std::size_t index = 0;
  for (int length = 1; length <= 16; ++length) {
    for (int i = 0; i < counts[length - 1]; ++i, ++index) {
      const std::uint32_t end = code + (1U << (16 - length));
      if (end > 1U << 16 || index == symbols.size()) throw BadRecord("has a bad Huffman table");
      const int zeros = symbols[index] >> 4;
      const int value_bits = symbols[index] & 15;
      const int advance = !is_ac ? 0 : value_bits == 0 && zeros < 15 ? kEndOfBlock : zeros + 1;
      Symbol symbol;
      if (value_bits <= kMaxValueBits) {
        symbol = {static_cast<std::uint8_t>(length + value_bits),
                  static_cast<std::uint8_t>(advance),
                  static_cast<std::uint16_t>((1 << value_bits) - 1)};
      }
      if (length <= kLookupBits && symbol.bits > 0) {
        std::fill_n(&short_codes_[code >> (16 - kLookupBits)], 1 << (kLookupBits - length), symbol);
      } else {
        long_codes_.push_back({end, symbol});
      }
      code = end;
    }
  }
}

HuffmanTable::Symbol HuffmanTable::long_code(std::uint32_t bits) const {
  for (const LongCode& code : long_codes_) {
    if (bits >= code.end) continue;
    if (code.symbol.bits > 0) return code.symbol;
    break;
  }
  throw BadRecord("is a damaged JPEG (bad Huffman code)");
}

HuffmanScan::HuffmanScan(std::string_view data, std::vector<Block> blocks, Index restart_interval)
    : blocks_(std::move(blocks)), restart_interval_(restart_interval) {
  data_.reserve(data.size() + kMaxUnitBytes);
  while (true) {
    const std::size_t marker = std::min(data.find('\xFF'), data.size());
    const auto* bytes = reinterpret_cast<const std::uint8_t*>(data.data());
    data_.insert(data_.end(), bytes, bytes + marker);
    const std::size_t kind = data.find_first_not_of('\xFF', marker);
    if (kind == std::string_view::npos) break;
    if (bytes[kind] == 0) {
      data_.push_back(0xFF);
    } else if (bytes[kind] == 0xD0 + interval_ends_.size() % 8) {
      interval_ends_.push_back(std::ssize(data_));
    } else {
      break;
    }
    data.remove_prefix(kind + 1);
  }
  interval_ends_.push_back(std::ssize(data_));
  data_.resize(data_.size() + kMaxUnitBytes);  // The padding allows one bounds check per MCU.
}

template <bool StoresCoefficients>
void HuffmanScan::decode_unit(Coefficients* const* into) {
  BitReader reader(data_.data(), position_bits_);
  for (std::size_t i = 0; i < blocks_.size(); ++i) {
    const HuffmanTable& ac = *blocks_[i].ac;
    std::int16_t* block = StoresCoefficients ? *into[i] : nullptr;
    unsigned position = 0;
    const auto take = [&] {
      const int value = reader.take(ac, position);
      if constexpr (StoresCoefficients)
        block[kNaturalOrder[position]] = static_cast<std::int16_t>(value);
      return position < kLastPosition;
    };
    reader.refill();
    std::uint32_t& dc = last_dc_[blocks_[i].component];
    dc += reader.take(*blocks_[i].dc, position);
    if constexpr (StoresCoefficients) block[0] = static_cast<std::int16_t>(dc);
    while (take()) {
      reader.refill();
      if (!take()) break;
    }
  }
  position_bits_ = reader.position();
}

void HuffmanScan::read_unit(Coefficients* const* into) {
  const bool restarts = units_ > 0 && units_ == restart_interval_;
  if (restarts && interval_ + 1 < std::ssize(interval_ends_)) {
    position_bits_ = 8 * interval_ends_[interval_++];
    units_ = 0;
    last_dc_ = {};
  } else if (restarts) {
    throw BadRecord("is a JPEG whose data ends early");
  }
  ++units_;
  into != nullptr ? decode_unit<true>(into) : decode_unit<false>(into);
  if (position_bits_ > 8 * interval_ends_[interval_]) {
    throw BadRecord("is a JPEG whose data ends early");
  }
}

}  // namespace trainerd::inline data
