// This file parses Python's pickle format into inert data. Where Python would import a name or call
// a function, the parser only records that the pickle asks for it, so no pickled code can run.
#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "base/index.h"

namespace trainerd::inline models {

// Objects refer to each other by pointer, and may form cycles. Their Pickle owns them all.
struct PickledObject {
  enum class Kind {
    none,
    integer,     // `number` has it. True and False are 1 and 0.
    text,        // `text` has it. Bytes count as text too.
    scalar,      // It is a float or a huge integer, whose value is not kept.
    sequence,    // It is a tuple, a list or a set of `items`.
    dict,        // Its `items` are keys and values in turn.
    global,      // `text` has its name, such as "collections.OrderedDict".
    call,        // It is what `callee` returns for `arguments`, with `items` added afterwards.
    persistent,  // It is stored outside the pickle, under the id in `arguments`.
  };

  Kind kind = Kind::none;
  Index number = 0;
  std::string text{};
  std::vector<const PickledObject*> items{};
  const PickledObject* callee = nullptr;
  const PickledObject* arguments = nullptr;
  const PickledObject* state = nullptr;  // Python would pass it to __setstate__.

  bool is_call_of(std::string_view name) const {
    return kind == Kind::call && callee->kind == Kind::global && callee->text == name;
  }
};

class Pickle {
 public:
  static constexpr Index kMaxBytes = Index{64} << 20;
  static constexpr Index kMaxOpcodes = Index{1} << 22;

  // This parses the pickle at the start of `bytes`, and removes it from them. It takes time in
  // proportion to its length. It throws a BadInput whose message is only the reason.
  explicit Pickle(std::string_view& bytes);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const PickledObject& root() const { return *root_; }
  const std::deque<PickledObject>& objects() const { return objects_; }

 private:
  std::deque<PickledObject> objects_;
  const PickledObject* root_ = nullptr;
};

}  // namespace trainerd::inline models
