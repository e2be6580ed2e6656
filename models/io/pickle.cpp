#include "models/io/pickle.h"

#include <cstring>
#include <map>

#include "base/error.h"

namespace trainerd::inline models {
namespace {

using Kind = PickledObject::Kind;

constexpr std::size_t kMaxGlobalBytes = 256;

// These are the opcodes of protocols 2 to 5 that pickles of data contain, under Python's names.
enum Opcode : std::uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kPop = '0',
  kPopMark = '1',
  kBinBytes = 'B',
  kShortBinBytes = 'C',
  kBinFloat = 'G',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinPersId = 'Q',
  kReduce = 'R',
  kBinString = 'T',
  kShortBinString = 'U',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kGlobal = 'c',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kNewObj = 0x81,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8A,
  kLong4 = 0x8B,
  kShortBinUnicode = 0x8C,
  kEmptySet = 0x8F,
  kAddItems = 0x90,
  kFrozenSet = 0x91,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
};

// Pickle is a language for a stack machine. This one never recurses, so no nesting can overflow it.
class Machine {
 public:
  Machine(std::string_view& bytes, std::deque<PickledObject>& objects)
      : bytes_(bytes), objects_(objects) {}

  const PickledObject* run() {
    for (Index count = 0; count < Pickle::kMaxOpcodes; ++count) {
      const auto opcode = number<std::uint8_t>();
      if (opcode == kStop) return pop();
      execute(opcode);
    }
    throw BadInput("its pickle has more than {} instructions", Pickle::kMaxOpcodes);
  }

 private:
  void execute(std::uint8_t opcode) {
    switch (opcode) {
      case kProto:
        take(1);
        return;
      case kFrame:
        take(8);
        return;
      case kMark:
        return marks_.push_back(stack_.size());
      case kPop:
        pop();
        return;
      case kPopMark:
        pop_items(since_mark());
        return;

      case kNone:
        return push({Kind::none});
      case kNewTrue:
      case kNewFalse:
        return push({Kind::integer, opcode == kNewTrue ? 1 : 0});
      case kBinInt:
        return push({Kind::integer, number<std::int32_t>()});
      case kBinInt1:
        return push({Kind::integer, number<std::uint8_t>()});
      case kBinInt2:
        return push({Kind::integer, number<std::uint16_t>()});
      case kLong1:
        return push_long(take(number<std::uint8_t>()));
      case kLong4:
        return push_long(take(number<std::uint32_t>()));
      case kBinFloat:
        take(8);
        return push({Kind::scalar});
      case kShortBinBytes:
      case kShortBinString:
      case kShortBinUnicode:
        return push({Kind::text, 0, std::string(take(number<std::uint8_t>()))});
      case kBinBytes:
      case kBinString:
      case kBinUnicode:
        return push({Kind::text, 0, std::string(take(number<std::uint32_t>()))});

      case kEmptyTuple:
      case kEmptyList:
      case kEmptySet:
        return push({Kind::sequence});
      case kEmptyDict:
        return push({Kind::dict});
      case kTuple1:
      case kTuple2:
      case kTuple3:
        return push({.kind = Kind::sequence, .items = pop_items(opcode - kTuple1 + 1)});
      case kTuple:
      case kFrozenSet:
        return push({.kind = Kind::sequence, .items = pop_items(since_mark())});
      case kAppend:
        return add_items(Kind::sequence, 1);
      case kAppends:
      case kAddItems:
        return add_items(Kind::sequence, since_mark());
      case kSetItem:
        return add_items(Kind::dict, 2);
      case kSetItems:
        return add_items(Kind::dict, since_mark());

      case kBinPut:
        return remember(number<std::uint8_t>());
      case kLongBinPut:
        return remember(number<std::uint32_t>());
      case kMemoize:
        return remember(memo_.size());
      case kBinGet:
        return recall(number<std::uint8_t>());
      case kLongBinGet:
        return recall(number<std::uint32_t>());

      case kGlobal: {
        const std::string_view module = line();
        return push_global(module, line());
      }
      case kStackGlobal: {
        const auto names = pop_items(2);
        return push_global(names[0]->text, names[1]->text);
      }
      case kReduce:
      case kNewObj: {
        const auto parts = pop_items(2);
        return push({.kind = Kind::call, .callee = parts[0], .arguments = parts[1]});
      }
      case kBuild: {
        const PickledObject* state = pop();
        top()->state = state;
        return;
      }
      case kBinPersId:
        return push({.kind = Kind::persistent, .arguments = pop()});
      default:
        throw BadInput("its pickle has the instruction 0x{:02x}, which plain data does not need",
                       opcode);
    }
  }

  [[noreturn]] static void refuse_damage() { throw BadInput("its pickle is damaged"); }

  std::string_view take(std::size_t count) {
    if (count > bytes_.size()) throw BadInput("its pickle is cut short");
    const std::string_view taken = bytes_.substr(0, count);
    bytes_.remove_prefix(count);
    return taken;
  }

  template <class Number>
  Number number() {
    Number value{};
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  std::string_view line() {
    const std::string_view text = take(bytes_.find('\n'));
    take(1);
    return text;
  }

  void push(PickledObject object) { stack_.push_back(&objects_.emplace_back(std::move(object))); }

  // The digits are little-endian bytes in two's complement.
  void push_long(std::string_view digits) {
    if (digits.size() > sizeof(Index)) return push({Kind::scalar});
    Index value = !digits.empty() && (digits.back() & 0x80) != 0 ? -1 : 0;
    std::memcpy(&value, digits.data(), digits.size());
    push({Kind::integer, value});
  }

  void push_global(std::string_view module, std::string_view name) {
    if (module.size() + name.size() > kMaxGlobalBytes) refuse_damage();
    push({Kind::global, 0, fmt::format("{}.{}", module, name)});
  }

  PickledObject* top() {
    if (stack_.empty()) refuse_damage();
    return stack_.back();
  }

  const PickledObject* pop() { return pop_items(1)[0]; }

  std::vector<const PickledObject*> pop_items(std::size_t count) {
    if (count > stack_.size()) refuse_damage();
    std::vector<const PickledObject*> items(stack_.end() - count, stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  // This removes the latest mark, and returns the number of objects above it.
  std::size_t since_mark() {
    if (marks_.empty() || marks_.back() > stack_.size()) refuse_damage();
    const std::size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  void add_items(Kind container, std::size_t count) {
    const auto items = pop_items(count);
    PickledObject& target = *top();
    const bool is_odd = container == Kind::dict && count % 2 != 0;
    if (is_odd || (target.kind != container && target.kind != Kind::call)) refuse_damage();
    target.items.insert(target.items.end(), items.begin(), items.end());
  }

  void remember(std::size_t slot) { memo_[slot] = top(); }

  void recall(std::size_t slot) {
    const auto found = memo_.find(slot);
    if (found == memo_.end()) refuse_damage();
    stack_.push_back(found->second);
  }

  std::string_view& bytes_;
  std::deque<PickledObject>& objects_;
  std::vector<PickledObject*> stack_;
  std::vector<std::size_t> marks_;
  std::map<std::size_t, PickledObject*> memo_;
};

}  // namespace

Pickle::Pickle(std::string_view& bytes) : root_(Machine(bytes, objects_).run()) {}

}  // namespace trainerd::inline models
