#include "daemon/store/checkpoint.h"

#include <cmath>

#include "base/checksum.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"
#include "daemon/config/weights_metadata.h"
#include "models/io/weights.h"

namespace trainerd::store {
namespace {

constexpr const char* kChecksums = "checksums";
constexpr const char* kResidualPrefix = "powersgd_residual/";

// Calls visit(name, dims, range in the state) for each optimizer slot of each learned tensor, and
// for each Q of PowerSGD.
template <class Visit>
void for_each_slot(const Model& model, const Optimizer& optimizer, const Visit& visit) {
  for (Index slot = 0; slot < std::ssize(optimizer.slots()); ++slot) {
    for (const Parameter& tensor : model.tensors) {
      if (!tensor.is_learned()) continue;
      const Index begin = optimizer.slot_range(slot).begin + tensor.offset;
      visit(fmt::format("{}/{}", optimizer.slots()[slot].name, tensor.name), tensor.dims,
            Range{begin, begin + tensor.size()});
    }
  }
  const LowRankLayout& layout = optimizer.low_rank();
  for (const LowRankMatrix& matrix : layout.matrices) {
    const Index begin = optimizer.q_range().begin + matrix.q.begin;
    // The rank is in the name, so that a run with another rank finds no Q and draws its own.
    visit(fmt::format("powersgd_q{}/{}", layout.rank, model.tensors[matrix.tensor].name),
          std::vector{layout.rank, matrix.columns}, Range{begin, begin + matrix.q.size()});
  }
}

// This uses one thread, since training continues while a checkpoint is written.
bool is_finite(std::span<const float> values) {
  const std::size_t count = values.size();
  int bad = 0;
#pragma omp simd reduction(| : bad)
  for (std::size_t i = 0; i < count; ++i) bad |= std::abs(values[i]) < INFINITY ? 0 : 1;
  return bad == 0;
}

[[noreturn]] void throw_damaged(const SafetensorsReader& file, std::string_view why) {
  throw Failure("{} is damaged: {}", file.path().string(), why);
}

void verify_checksums(SafetensorsReader& file) {
  const auto& entries = file.entries();
  std::vector<std::uint32_t> sums(entries.size());
  if (entries.empty() || entries.back().name != kChecksums ||
      entries.back().bytes.size() != std::ssize(bytes_of(sums))) {
    throw_damaged(file, "it has no list of checksums");
  }
  file.read_bytes(entries.back().bytes.begin, std::as_writable_bytes(std::span(sums)));
  if (crc32c(bytes_of(file.header())) != sums[0])
    throw_damaged(file, "its header fails its checksum");
  std::vector<std::byte> buffer(1 << 20);
  for (std::size_t i = 0; i + 1 < entries.size(); ++i) {
    const Range bytes = entries[i].bytes;
    std::uint32_t sum = 0;
    for (Index at = bytes.begin; at < bytes.end; at += std::ssize(buffer)) {
      const auto block = std::span(buffer).first(std::min(std::ssize(buffer), bytes.end - at));
      file.read_bytes(at, block);
      sum = crc32c(block, sum);
    }
    if (sum != sums[i + 1])
      throw_damaged(file, fmt::format("the tensor {} fails its checksum", entries[i].name));
  }
}

}  // namespace

void write_checkpoint(const Path& path, const RunRecord& record, const Model& model,
                      const Optimizer& optimizer, std::span<const float> state,
                      std::span<const float> residuals) {
  if (!is_finite(state) || !is_finite(residuals)) {
    throw Failure("the weights are not finite after step {}, so they were not saved",
                  record.position.step);
  }
  std::vector<TensorView> tensors = tensor_views(model, state);
  for_each_slot(model, optimizer, [&](const std::string& name, const auto& dims, Range range) {
    tensors.push_back({name, dims, std::as_bytes(part(state, range))});
  });
  if (optimizer.options().average_decay > 0) {
    std::ranges::copy(tensor_views(model, optimizer.result_in(state), kAveragePrefix),
                      std::back_inserter(tensors));
  }
  const std::vector<LowRankMatrix>& matrices = optimizer.low_rank().matrices;
  for (const LowRankMatrix& matrix : matrices) {
    const Parameter& tensor = model.tensors[matrix.tensor];
    tensors.push_back({kResidualPrefix + tensor.name, tensor.dims,
                       std::as_bytes(part(residuals, tensor.range()))});
  }
  std::vector<std::uint32_t> sums(tensors.size() + 1);
  for (std::size_t i = 0; i < tensors.size(); ++i) sums[i + 1] = crc32c(tensors[i].bytes);
  tensors.push_back({kChecksums, {std::ssize(sums)}, bytes_of(sums), "I32"});

  Metadata metadata{{"format_version", !record.classes.task.is_classification() ? "3"
                                       : matrices.empty()                       ? "1"
                                                                                : "2"},
                    {"sample_order", std::to_string(record.sample_order)},
                    {"step", std::to_string(record.position.step)},
                    {"epoch", std::to_string(record.position.epoch)},
                    {"offset", std::to_string(record.position.offset)},
                    {"settings", record.settings},
                    {"data", record.data},
                    {"build", record.build},
                    {"input_shape", shape_text(model.input())}};
  metadata["validations"] = record.validation_history.encode();
  if (record.classes.size() > 0) metadata.merge(config::metadata_of(record.classes));
  if (!record.bad_records.empty()) metadata["bad_records"] = record.bad_records;
  if (!record.validation_data.empty()) metadata["validation_data"] = record.validation_data;
  if (!record.reading.empty()) metadata["reading"] = record.reading;
  if (record.loss_scale) {
    metadata["loss_scale_exponent"] = std::to_string(record.loss_scale->exponent);
    metadata["loss_scale_steps"] = std::to_string(record.loss_scale->good_steps);
  }
  sums[0] = crc32c(bytes_of(safetensors_header(tensors, metadata)));
  write_safetensors(path, tensors, metadata);
}

SafetensorsReader open_checkpoint(const Path& path) try {
  return SafetensorsReader(path);
} catch (const BadInput& error) {
  throw Failure("{}", error.what());
}

RunRecord verify_checkpoint(SafetensorsReader& file) {
  verify_checksums(file);
  const Metadata& metadata = file.metadata();
  const auto text = [&](const char* key) {
    if (!metadata.contains(key)) throw_damaged(file, fmt::format("it has no {}", key));
    return metadata.at(key);
  };
  const auto optional_text = [&](const char* key) {
    return metadata.contains(key) ? text(key) : "";
  };
  const auto number = [&](const char* key) {
    const Index value = parse_number<Index>(text(key)).value_or(-1);
    if (value < 0) throw_damaged(file, fmt::format("its {} is not a count", key));
    return value;
  };
  if (number("format_version") > kCheckpointFormatVersion ||
      number("sample_order") > kLatestSampleOrder) {
    throw BadInput("{} is from a later release of trainerd. Use that release",
                   file.path().string());
  }
  std::optional<LossScale> loss_scale;
  if (metadata.contains("loss_scale_exponent")) {
    const Index exponent = std::min<Index>(number("loss_scale_exponent"), LossScale::kMaxExponent);
    loss_scale = {static_cast<int>(exponent), number("loss_scale_steps")};
  }
  return {{number("step"), number("epoch"), number("offset")},
          text("settings"),
          text("data"),
          text("build"),
          loss_scale,
          static_cast<int>(number("sample_order")),
          config::classes_in(metadata),
          optional_text("bad_records"),
          metadata.contains("validations") ? config::ValidationHistory::decode(text("validations"))
                                           : config::ValidationHistory{number("step")},
          optional_text("validation_data"),
          optional_text("reading")};
}

void read_checkpoint(SafetensorsReader& file, const Model& model, const Optimizer& optimizer,
                     std::span<float> state) {
  read_tensors(file, model, state);
  optimizer.reset_slots(state);
  for_each_slot(model, optimizer, [&](const std::string& name, const auto& dims, Range range) {
    if (file.find(name) != nullptr) file.read(name, dims, part(state, range));
  });
  if (optimizer.options().average_decay > 0 && has_average(file, model))
    read_tensors(file, model, optimizer.result_in(state), Head::must_match, kAveragePrefix);
}

std::vector<float> read_residuals(SafetensorsReader& file, const Model& model,
                                  const Optimizer& optimizer) {
  std::vector<float> residuals(optimizer.low_rank().rank > 0 ? model.learned_size : 0);
  for (const LowRankMatrix& matrix : optimizer.low_rank().matrices) {
    const Parameter& tensor = model.tensors[matrix.tensor];
    const std::string name = kResidualPrefix + tensor.name;
    if (file.find(name) != nullptr)
      file.read(name, tensor.dims, part(std::span(residuals), tensor.range()));
  }
  return residuals;
}

bool has_average(const SafetensorsReader& checkpoint, const Model& model) {
  return checkpoint.find(kAveragePrefix + model.head_weight().name) != nullptr;
}

}  // namespace trainerd::store
