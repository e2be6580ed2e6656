#pragma once

#include "base/file.h"
#include "daemon/job/validation.h"
#include "data/classes.h"
#include "data/order.h"
#include "models/loss_scale.h"
#include "models/optimizer.h"
#include "models/safetensors.h"

namespace trainerd {

// A checkpoint is a safetensors file: the model's tensors, the optimizer's slots, any average, and
// last a list of CRC-32Cs, one for the header and one for each tensor. Every version keeps that
// frame.
constexpr int kCheckpointFormatVersion = 1;
constexpr const char* kAveragePrefix = "average/";

// All that a run needs, beside its tensors, to go on.
struct RunRecord {
  Position position;
  std::string settings;  // Encoded.
  std::string data;      // The data's fingerprint.
  std::string build;     // What computed it.
  std::optional<LossScale> loss_scale{};
  int sample_order = 1;
  ClassMap classes{};  // Empty in a checkpoint of the first release.
  std::string bad_records{};
  TrackRecord track_record{};
};

// Throws Failure, and leaves no file, if the state is not finite or the disk refuses it.
void write_checkpoint(const Path& path, const RunRecord& record, const Model& model,
                      const Optimizer& optimizer, std::span<const float> state);

// These two throw Failure if the file is damaged. The second checks every byte, and throws BadInput
// if it is from a later release.
SafetensorsReader open_checkpoint(const Path& path);
RunRecord verify_checkpoint(SafetensorsReader& file);

// Slots that the file lacks, because it is from another optimizer, start afresh.
void read_checkpoint(SafetensorsReader& file, const Model& model, const Optimizer& optimizer,
                     std::span<float> state);

bool has_average(const SafetensorsReader& checkpoint, const Model& model);

}  // namespace trainerd
