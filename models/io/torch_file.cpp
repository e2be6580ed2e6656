#include "models/io/torch_file.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "models/io/torch_pickle.h"
#include "models/io/zip_index.h"

namespace trainerd::inline models {
namespace {

using namespace std::string_view_literals;

enum class Container { none, zip, pickles, tar };

Container container_of(File& file) {
  std::string start(512, '\0');
  const Index size = file.read_at(0, std::as_writable_bytes(std::span(start)));
  // A safetensors file begins with a length, which could spell any of the signatures below.
  if (size < 2 || start.substr(4, 5) == "\0\0\0\0{"sv) return Container::none;
  if (start.starts_with("PK\3\4")) return Container::zip;
  if (start[0] == '\x80' && start[1] >= 2 && start[1] <= 5) return Container::pickles;
  return start.substr(257, 5) == "ustar" ? Container::tar : Container::none;
}

bool is_contiguous(const PickledTensor& tensor) {
  if (tensor.extent.size() == 0) return true;
  Index size = 1;
  for (std::size_t axis = tensor.dims.size(); axis-- > 0;) {
    if (tensor.dims[axis] > 1 && tensor.strides[axis] != size) return false;
    size *= tensor.dims[axis];
  }
  return true;
}

class TorchFile final : public TensorFile {
 public:
  TorchFile(const Path& path, const std::string& key)
      : TensorFile(path), file_(open_as_input(path)) {
    try {
      const Container container = container_of(file_);
      if (container == Container::tar) {
        throw BadInput("it is a tar archive, as PyTorch 0.1 wrote. Save it again with {}",
                       kHowToSave);
      }
      state_dict_ = container == Container::zip ? read_zip(key) : read_legacy(key);
      for (const PickledTensor& tensor : state_dict_.tensors) check_storage(tensor);
    } catch (const BadInput& reason) {
      throw BadInput("cannot read the PyTorch file {}: {}", path.string(), reason.what());
    }
    for (const PickledTensor& tensor : state_dict_.tensors)
      add({tensor.name, tensor.dims, tensor.storage.type});
    if (!state_dict_.key.empty()) set_metadata({{"weights_key", state_dict_.key}});
  }

 private:
  std::string text_at(Range bytes) {
    if (bytes.size() > Pickle::kMaxBytes)
      throw BadInput("its pickle is larger than {}", format_bytes(Pickle::kMaxBytes));
    std::string text(bytes.size(), '\0');
    file_.read_exactly(bytes.begin, std::as_writable_bytes(std::span(text)));
    return text;
  }

  PickledStateDict read_zip(const std::string& key) {
    // All members are in one folder, which has the name that the file had when it was saved.
    std::map<std::string, Range> members;
    bool is_compressed = false;
    for (const auto& [path, member] : index_zip(file_)) {
      const std::string name = path.substr(path.find('/') + 1);
      members[name] = member.bytes;
      is_compressed |= member.is_compressed;
      if (name.starts_with("data/")) storages_[name.substr(5)] = member.bytes;
    }
    if (members.contains("constants.pkl") || members.contains("archive_format")) {
      throw BadInput(
          "it holds a program from TorchScript or torch.export. In Python, save its weights with "
          "{}",
          kHowToSave);
    }
    if (!members.contains("data.pkl")) throw BadInput("it is a zip archive with no data.pkl");
    if (is_compressed)
      throw BadInput("it has been compressed since it was saved. Save it again with {}",
                     kHowToSave);
    if (members.contains("byteorder") && text_at(members["byteorder"]) != "little")
      throw BadInput("it is from a big-endian machine");
    const std::string text = text_at(members["data.pkl"]);
    std::string_view rest = text;
    const Pickle pickle(rest);
    require_plain_data(pickle);
    return find_state_dict(pickle, key);
  }

  // The pickles are a magic number, a version, facts about the machine, the saved object, and the
  // keys of the storages. Each storage then follows as its number of elements and their bytes.
  PickledStateDict read_legacy(const std::string& key) {
    constexpr std::string_view kMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
    const Index file_size = file_.size();
    const std::string text = text_at({0, std::min(file_size, Pickle::kMaxBytes)});
    std::string_view rest = text;
    if (rest.substr(0, 32).find(kMagic) == rest.npos)
      throw BadInput("it is a pickle that torch.save did not write. Save it with {}", kHowToSave);
    for (int header = 0; header < 3; ++header) require_plain_data(Pickle(rest));
    const Pickle pickle(rest);
    require_plain_data(pickle);
    const Pickle keys(rest);
    require_plain_data(keys);

    std::map<std::string, Index> bytes_by_key;
    for (const PickledObject& object : pickle.objects()) {
      if (object.kind != PickledObject::Kind::persistent) continue;
      const PickledStorage storage = storage_of(object);
      bytes_by_key[storage.key] = storage.size * storage.element_bytes;
    }
    Index end = std::ssize(text) - std::ssize(rest);
    for (const PickledObject* stored : keys.root().items) {
      const auto bytes = bytes_by_key.find(stored->text);
      if (bytes == bytes_by_key.end()) throw BadInput("it lists a storage that nothing uses");
      const Index begin = end + Index{sizeof(std::int64_t)};
      end = begin + bytes->second;
      if (end > file_size) throw BadInput("it is cut short");
      storages_[stored->text] = {begin, end};
    }
    return find_state_dict(pickle, key);
  }

  void check_storage(const PickledTensor& tensor) const {
    const auto stored = storages_.find(tensor.storage.key);
    if (stored == storages_.end() ||
        stored->second.size() < tensor.storage.size * tensor.storage.element_bytes) {
      throw BadInput("the values of {} are missing or cut short", printable(tensor.name));
    }
  }

  // This reads the storage's elements from the tensor's first to its last.
  void read_extent(const PickledTensor& tensor, std::span<float> values) {
    const PickledStorage& storage = tensor.storage;
    const Index begin =
        storages_.at(storage.key).begin + tensor.extent.begin * storage.element_bytes;
    if (storage.type == "F32") return file_.read_exactly(begin, std::as_writable_bytes(values));
    std::vector<std::byte> bytes(values.size() * storage.element_bytes);
    file_.read_exactly(begin, bytes);
    to_floats(storage.type, bytes, values);
  }

  void read_values(Index index, std::span<float> values) override {
    const PickledTensor& tensor = state_dict_.tensors[index];
    if (is_contiguous(tensor)) return read_extent(tensor, values);
    std::vector<float> stored(tensor.extent.size());
    read_extent(tensor, stored);

    // The position counts through the tensor like an odometer, and `at` follows it by the strides.
    std::vector<Index> position(tensor.dims.size());
    Index at = 0;
    for (float& value : values) {
      value = stored[at];
      for (std::size_t axis = position.size(); axis-- > 0;) {
        at += tensor.strides[axis];
        if (++position[axis] < tensor.dims[axis]) break;
        at -= tensor.dims[axis] * tensor.strides[axis];
        position[axis] = 0;
      }
    }
  }

  File file_;
  std::map<std::string, Range> storages_;  // The bytes count from the start of the file.
  PickledStateDict state_dict_;
};

}  // namespace

bool is_torch_file(const Path& path) {
  File file = open_as_input(path);
  return container_of(file) != Container::none;
}

std::shared_ptr<TensorFile> open_torch_file(const Path& path, const std::string& key) {
  return std::make_shared<TorchFile>(path, key);
}

}  // namespace trainerd::inline models
