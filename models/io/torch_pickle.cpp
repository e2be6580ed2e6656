#include "models/io/torch_pickle.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "base/text.h"

namespace trainerd::inline models {
namespace {

using Kind = PickledObject::Kind;

constexpr std::size_t kMaxRank = 8;
constexpr std::size_t kMaxNameBytes = 512;
constexpr Index kMaxElements = Index{1} << 40;
constexpr Index kMaxEntries = 1 << 18;
constexpr Index kMaxNesting = 8;

struct StorageClass {
  std::string_view name;
  const char* type;
  Index element_bytes;
};

constexpr auto kStorageClasses = std::to_array<StorageClass>({
    {"torch.FloatStorage", "F32", 4},
    {"torch.HalfStorage", "F16", 2},
    {"torch.BFloat16Storage", "BF16", 2},
    {"torch.DoubleStorage", "F64", 8},
    {"torch.LongStorage", "I64", 8},
    {"torch.IntStorage", "I32", 4},
    {"torch.ShortStorage", "I16", 2},
    {"torch.CharStorage", "I8", 1},
    {"torch.ByteStorage", "U8", 1},
    {"torch.BoolStorage", "BOOL", 1},
});

constexpr const char* kOrderedDict = "collections.OrderedDict";

bool makes_tensor(std::string_view name) {
  return is_among(name, {"torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2"});
}

bool makes_parameter(std::string_view name) {
  return is_among(
      name, {"torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state"});
}

const StorageClass* storage_class(std::string_view name) {
  const auto* found = std::ranges::find(kStorageClasses, name, &StorageClass::name);
  return found == kStorageClasses.end() ? nullptr : found;
}

// Protocol 2 spells the module of built-in types as Python 2 did, and makes bytes by encoding text.
bool is_plain_data(std::string_view name) {
  for (const std::string_view module : {"builtins.", "__builtin__."}) {
    if (name.starts_with(module)) {
      return is_among(name.substr(module.size()),
                      {"set", "frozenset", "dict", "list", "tuple", "bytes", "bytearray"});
    }
  }
  return makes_tensor(name) || makes_parameter(name) || storage_class(name) != nullptr ||
         is_among(name, {kOrderedDict, "collections.Counter", "collections.defaultdict",
                         "_codecs.encode", "torch.Size", "torch.device", "torch.float16",
                         "torch.bfloat16", "torch.float32", "torch.float64"});
}

[[noreturn]] void refuse_tensor() { throw BadInput("its pickle describes a tensor wrongly"); }

const PickledObject& item(const PickledObject& sequence, std::size_t index) {
  if (sequence.kind != Kind::sequence || index >= sequence.items.size()) refuse_tensor();
  return *sequence.items[index];
}

Index count_in(const PickledObject& object) {
  if (object.kind != Kind::integer || object.number < 0 || object.number > kMaxElements)
    refuse_tensor();
  return object.number;
}

std::vector<Index> counts_in(const PickledObject& sequence) {
  if (sequence.kind != Kind::sequence || sequence.items.size() > kMaxRank) refuse_tensor();
  std::vector<Index> counts;
  counts.reserve(sequence.items.size());
  for (const PickledObject* count : sequence.items) counts.push_back(count_in(*count));
  return counts;
}

const std::string& name_in(const PickledObject& object) {
  if (object.text.size() <= kMaxNameBytes) return object.text;
  throw BadInput("it has a name of more than {} bytes", kMaxNameBytes);
}

// Returns the call that makes this tensor or parameter, or null for any other object.
const PickledObject* tensor_call(const PickledObject& object) {
  const bool is_parameter = object.kind == Kind::call && makes_parameter(object.callee->text);
  const PickledObject& data = is_parameter ? item(*object.arguments, 0) : object;
  return data.kind == Kind::call && makes_tensor(data.callee->text) ? &data : nullptr;
}

PickledTensor tensor_of(const std::string& name, const PickledObject& call) {
  const PickledObject& arguments = *call.arguments;
  const Index first = count_in(item(arguments, 1));
  PickledTensor tensor{name,
                       storage_of(item(arguments, 0)),
                       {first, first + 1},
                       counts_in(item(arguments, 2)),
                       counts_in(item(arguments, 3))};
  if (tensor.dims.size() != tensor.strides.size()) refuse_tensor();
  // A seventh argument marks a view whose values are the negatives of the stored ones.
  if (arguments.items.size() > 6 && !item(arguments, 6).items.empty())
    throw BadInput("{} is a negated view. Save a clone of it", printable(name));
  if (std::ranges::count(tensor.dims, 0) > 0) {
    tensor.extent = {};
    return tensor;
  }
  for (std::size_t axis = 0; axis < tensor.dims.size(); ++axis) {
    if (tensor.dims[axis] - 1 > kMaxElements / std::max<Index>(tensor.strides[axis], 1))
      refuse_tensor();
    tensor.extent.end += (tensor.dims[axis] - 1) * tensor.strides[axis];
  }
  if (tensor.extent.end > tensor.storage.size)
    throw BadInput("{} reaches past the end of its storage", printable(name));
  return tensor;
}

bool is_dict(const PickledObject& object) {
  return object.kind == Kind::dict || object.is_call_of(kOrderedDict);
}

bool is_module(const PickledObject& object) {
  // A module's attributes begin with these, so the search need not go through a long dict.
  constexpr std::size_t kMaxSearched = 64;
  if (object.state == nullptr) return false;
  const auto& attributes = object.state->items;
  return std::any_of(attributes.begin(),
                     attributes.begin() + std::min(attributes.size(), kMaxSearched),
                     [](const PickledObject* key) { return key->text == "_parameters"; });
}

// A Search lists the dicts that hold tensors under text keys. An optimizer's keys are numbers.
class Search {
 public:
  explicit Search(const PickledObject& root) { visit(root, "", 0); }

  std::vector<PickledStateDict> found;

 private:
  void visit(const PickledObject& dict, const std::string& key, Index depth) {
    if (!is_dict(dict) || !seen_.insert(&dict).second) return;
    if (depth > kMaxNesting) throw BadInput("its dicts are nested more than {} deep", kMaxNesting);
    PickledStateDict own{key, {}};
    const auto add = [&](const PickledObject& name, const PickledObject& value) {
      if (++entries_ > kMaxEntries)
        throw BadInput("its dicts have more than {} entries", kMaxEntries);
      if (name.kind != Kind::text) return;
      if (const PickledObject* call = tensor_call(value)) {
        own.tensors.push_back(tensor_of(name_in(name), *call));
      } else if (is_dict(value)) {
        visit(value, key.empty() ? name_in(name) : key + '.' + name_in(name), depth + 1);
      }
    };
    // Python 2 passes an OrderedDict its contents as a list of pairs.
    if (dict.kind == Kind::call && !dict.arguments->items.empty()) {
      for (const PickledObject* pair : item(*dict.arguments, 0).items)
        add(item(*pair, 0), item(*pair, 1));
    }
    for (std::size_t i = 0; i + 1 < dict.items.size(); i += 2)
      add(*dict.items[i], *dict.items[i + 1]);
    if (!own.tensors.empty()) found.push_back(std::move(own));
  }

  std::set<const PickledObject*> seen_;
  Index entries_ = 0;
};

double elements_in(const PickledStateDict& dict) {
  double elements = 0;
  for (const PickledTensor& tensor : dict.tensors)
    elements += static_cast<double>(tensor.extent.size());
  return elements;
}

std::string keys_of(const std::vector<PickledStateDict>& dicts) {
  constexpr std::size_t kMaxListed = 8;
  std::vector<std::string> keys;
  for (std::size_t i = 0; i < std::min(dicts.size(), kMaxListed); ++i)
    keys.push_back(dicts[i].key.empty() ? "." : printable(dicts[i].key));
  return join(keys, ", ");
}

}  // namespace

void require_plain_data(const Pickle& pickle) {
  if (std::ranges::any_of(pickle.objects(), is_module)) {
    throw BadInput(
        "it holds a whole pickled module, which only its own code can load. In Python, save its "
        "weights with {}",
        kHowToSave);
  }
  for (const PickledObject& object : pickle.objects()) {
    if (object.kind == Kind::global && !is_plain_data(object.text)) {
      throw BadInput(
          "its pickle needs {}, but trainerd runs no pickled code, and reads only tensors and "
          "plain containers. If you trust the file, load it in Python and save the weights alone "
          "with {}",
          printable(object.text), kHowToSave);
    }
    if (object.kind == Kind::call && object.callee->kind != Kind::global)
      throw BadInput("its pickle calls an object, but trainerd runs no pickled code");
  }
}

// The id is ("storage", class, key, device, size), and in the legacy format also a view or None.
PickledStorage storage_of(const PickledObject& object) {
  if (object.kind != Kind::persistent) refuse_tensor();
  const PickledObject& id = *object.arguments;
  const StorageClass* kind = storage_class(item(id, 1).text);
  if (item(id, 0).text != "storage" || kind == nullptr) refuse_tensor();
  if (id.items.size() > 5 && item(id, 5).kind != Kind::none) {
    throw BadInput("it has views of storages, from before PyTorch 0.4.1. Save it again with {}",
                   kHowToSave);
  }
  return {name_in(item(id, 2)), kind->type, kind->element_bytes, count_in(item(id, 4))};
}

PickledStateDict find_state_dict(const Pickle& pickle, const std::string& key) {
  std::vector<PickledStateDict> dicts = Search(pickle.root()).found;
  if (dicts.empty()) throw BadInput("it holds no dict of tensors. Save one with {}", kHowToSave);
  if (!key.empty()) {
    const auto chosen = std::ranges::find(dicts, key == "." ? "" : key, &PickledStateDict::key);
    if (chosen != dicts.end()) return std::move(*chosen);
    throw BadInput("it has no tensors under '{}', but only under {}", key, keys_of(dicts));
  }
  // A few tensors beside the weights, such as a loss or a generator's state, are not a model.
  double largest = 0;
  for (const PickledStateDict& dict : dicts) largest = std::max(largest, elements_in(dict));
  std::erase_if(dicts, [&](const auto& dict) { return 2 * elements_in(dict) < largest; });
  if (dicts.size() == 1) return std::move(dicts[0]);
  throw BadInput("it holds several state dicts: {}. Choose one with --weights_key", keys_of(dicts));
}

}  // namespace trainerd::inline models
