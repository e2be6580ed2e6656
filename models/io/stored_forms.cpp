#include "models/io/stored_forms.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "models/io/renamed_file.h"

namespace trainerd::inline models {
namespace {

// This says where a model's tensor lies in the state dict.
struct Place {
  std::string entry;
  Index first_row = 0;
  bool is_transposed = false;
  bool is_whole = true;

  static Place of(const std::string& name) {
    const std::size_t bracket = name.find('[');
    if (bracket == std::string::npos) return {name};
    const auto row = parse_number<Index>(name.substr(bracket + 1, name.find(':') - bracket - 1));
    return {name.substr(0, bracket), row.value_or(0), !row, false};
  }
};

void transpose(std::span<const float> from, Index rows, std::span<float> to) {
  const Index columns = std::ssize(from) / rows;
  for (Index i = 0; i < std::ssize(from); ++i) to[i % columns * rows + i / columns] = from[i];
}

// For each entry that is not stored as it is, this has its tensors by their first rows.
using Parts = std::map<std::string, std::multimap<Index, const Parameter*>>;

Parts parts_in(const Model& model) {
  Parts parts;
  for (const Parameter& tensor : model.tensors) {
    const Place place = Place::of(tensor.name);
    if (!place.is_whole) parts[place.entry].emplace(place.first_row, &tensor);
  }
  return parts;
}

void add_transpose(RenamedFile& file, const StoredTensor& entry, const std::string& name) {
  if (entry.dims.size() != 2) return file.add_alias(entry, name, entry.dims);
  file.add_computed({name, {entry.dims[1], entry.dims[0]}, entry.type},
                    [entry](TensorFile& source, std::span<float> values) {
                      std::vector<float> stored(values.size());
                      source.read(entry.name, entry.dims, stored);
                      transpose(stored, entry.dims[0], values);
                    });
}

void add_rows(RenamedFile& file, const StoredTensor& entry, const Parameter& part, Index rows) {
  std::vector<Index> dims = part.dims;
  dims[0] = rows;
  const Index row_size = part.size() / part.dims[0];
  const Index first = Place::of(part.name).first_row * row_size;
  file.add_computed({part.name, part.dims, entry.type},
                    [=, name = entry.name](TensorFile& source, std::span<float> values) {
                      std::vector<float> stored(rows * row_size);
                      source.read(name, dims, stored);
                      std::copy_n(stored.begin() + first, values.size(), values.begin());
                    });
}

}  // namespace

std::string name_of_rows(const std::string& name, Index first_row) {
  return fmt::format("{}[{}:]", name, first_row);
}

std::string name_of_transpose(const std::string& name) { return name + "[T]"; }

std::string entry_of(const std::string& tensor) { return Place::of(tensor).entry; }

void check_stored_forms(const Model& model) {
  std::set<std::string_view> names;
  for (const Parameter& tensor : model.tensors) names.insert(tensor.name);
  for (const auto& [entry, parts] : parts_in(model)) {
    const std::vector<Index>& first = parts.begin()->second->dims;
    Index rows = 0;
    for (const auto& [first_row, part] : parts) {
      const bool is_transposed = Place::of(part->name).is_transposed;
      if (names.contains(entry) || first_row != rows || part->dims.empty() ||
          !std::equal(first.begin() + 1, first.end(), part->dims.begin() + 1, part->dims.end()) ||
          (is_transposed && (parts.size() > 1 || first.size() != 2))) {
        throw BadInput(
            "{}: the tensors called '{}' must be one transposed matrix, or equal rows that follow "
            "each other from row 0",
            model.name, entry);
      }
      rows += part->dims[0];
    }
  }
}

std::shared_ptr<TensorFile> as_model_tensors(std::shared_ptr<TensorFile> file, const Model& model) {
  const Parts parts = parts_in(model);
  if (parts.empty()) return file;
  const auto shown = std::make_shared<RenamedFile>(file);
  for (const StoredTensor& entry : file->tensors()) {
    const auto found = parts.find(entry.name);
    if (found == parts.end()) {
      shown->add_alias(entry, entry.name, entry.dims);
      continue;
    }
    const auto& [last_row, last] = *found->second.rbegin();
    for (const auto& [first_row, part] : found->second) {
      if (Place::of(part->name).is_transposed) {
        add_transpose(*shown, entry, part->name);
      } else {
        add_rows(*shown, entry, *part, last_row + last->dims[0]);
      }
    }
  }
  return shown;
}

StateDict::StateDict(const std::vector<TensorView>& tensors) {
  std::map<std::string, std::size_t> positions;
  for (const TensorView& tensor : tensors) {
    const Place place = Place::of(tensor.name);
    if (place.is_whole) {
      entries_.push_back(tensor);
      continue;
    }
    if (positions.emplace(place.entry, entries_.size()).second)
      entries_.push_back({place.entry, tensor.dims, {}});
    TensorView& entry = entries_[positions.at(place.entry)];
    std::vector<float> own(tensor.bytes.size() / sizeof(float));
    std::memcpy(own.data(), tensor.bytes.data(), tensor.bytes.size());
    const Index row_size = std::ssize(own) / tensor.dims[0];
    std::vector<float>& all = assembled_[place.entry];
    all.resize(std::max<std::size_t>(all.size(), place.first_row * row_size + own.size()));
    if (place.is_transposed) {
      transpose(own, tensor.dims[0], all);
      entry.dims = {tensor.dims[1], tensor.dims[0]};
    } else {
      std::ranges::copy(own, all.begin() + place.first_row * row_size);
      entry.dims[0] = std::ssize(all) / row_size;
    }
    entry.bytes = std::as_bytes(std::span(all));
  }
}

}  // namespace trainerd::inline models
