// A Gpu is one card together with the plug-in that drives it. Before the card is first used for
// training, its kernels are compared with the reference back end.
#pragma once

#include "daemon/config/run_config.h"
#include "daemon/train/gpu/plugin.h"

namespace trainerd::train {

bool wants_gpu(config::DeviceChoice device);

class Gpu {
 public:
  // The ranks of a host take its cards in turn. Throws BadInput.
  explicit Gpu(int local_rank);

  const Card& card() const { return driver_.cards[ordinal_]; }
  const GpuPlugin& plugin() const { return *plugin_.plugin; }

  // Throws Failure unless the kernels agree with the reference. A passed check is cached on disk.
  std::unique_ptr<Device> open(Precision precision, bool deterministic,
                               bool tries_candidates = true) const;
  // Checks the kernels whatever the cache says, and returns the mismatches.
  std::vector<std::string> check(Precision precision) const;

 private:
  DeviceOptions options(Precision precision, bool deterministic) const;

  Driver driver_;
  int ordinal_;
  LoadedPlugin plugin_;
};

bool has_precision(int capability, Precision precision);
// Returns the fastest precision for which such a card has Tensor Cores.
Precision fastest_precision(int capability);

// This implements --check_gpu. It throws Failure if any kernel is wrong.
void check_gpu(std::optional<Precision> asked, int local_rank);

}  // namespace trainerd::train
