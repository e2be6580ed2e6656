// Writes, verifies and reads checkpoints. A checkpoint is a safetensors file with the model's
// tensors, the optimizer's slots, the moving average and PowerSGD's tensors if there are any, and
// last a list of CRC-32Cs: one for the header and one for each tensor. Every format version keeps
// that layout.
#pragma once

#include "base/file.h"
#include "daemon/config/validation.h"
#include "data/discovery/classes.h"
#include "data/loading/order.h"
#include "models/io/safetensors.h"
#include "models/optim/loss_scale.h"
#include "models/optim/optimizer.h"

namespace trainerd::store {

// Version 2 adds PowerSGD's tensors, and version 3 the tasks other than classification. A
// checkpoint is written in the lowest version that holds it.
constexpr int kCheckpointFormatVersion = 3;
constexpr const char* kAveragePrefix = "average/";

// Everything besides the tensors that a run needs to resume.
struct RunRecord {
  Position position;
  std::string settings;  // From Settings::encode.
  std::string data;      // The data's fingerprint.
  std::string build;     // The build and the device that computed the run.
  std::optional<LossScale> loss_scale{};
  int sample_order = 1;
  ClassMap classes{};  // Empty in a checkpoint of the first release.
  std::string bad_records{};
  config::ValidationHistory validation_history{};
  // The next two are empty in a checkpoint of the first release.
  std::string validation_data{};  // The validation split's fingerprint, or "none".
  std::string reading{};          // These lines tell a user where images and labels came from.
};

// Throws Failure, and leaves no file, if the state is not finite or the write fails.
// `residuals` are PowerSGD's, laid out like the learned tensors.
void write_checkpoint(const Path& path, const RunRecord& record, const Model& model,
                      const Optimizer& optimizer, std::span<const float> state,
                      std::span<const float> residuals = {});

// Both throw Failure if the file is damaged. verify_checkpoint checks every byte, and throws
// BadInput for a file from a later release.
SafetensorsReader open_checkpoint(const Path& path);
RunRecord verify_checkpoint(SafetensorsReader& file);

// If the file is from another optimizer, the slots that it lacks are reset.
void read_checkpoint(SafetensorsReader& file, const Model& model, const Optimizer& optimizer,
                     std::span<float> state);

// The result is empty if the optimizer has no PowerSGD. Residuals that the file lacks are zeros.
std::vector<float> read_residuals(SafetensorsReader& file, const Model& model,
                                  const Optimizer& optimizer);

bool has_average(const SafetensorsReader& checkpoint, const Model& model);

}  // namespace trainerd::store
