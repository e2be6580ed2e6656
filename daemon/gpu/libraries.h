#pragma once

#include <string>
#include <vector>

#include "base/file.h"

namespace trainerd {

// Loads NVIDIA's libraries from where people have them: the system's paths, a toolkit's folder, or
// the wheels that came with PyTorch.
class LibraryFinder {
 public:
  // False if there is none of that name. The folder that has it is tried first from then on, since
  // libraries from one installation fit together.
  bool load(const std::string& name);

  // For a message.
  static const char* places();
  // Why a file that was there did not load, or "".
  const std::string& trouble() const { return trouble_; }

 private:
  // The folders of one installation. An empty path stands for the system's own search.
  using Installation = std::vector<Path>;

  bool load_from_known(const std::string& name, std::size_t first);

  std::vector<Installation> installations_ = toolkits();
  bool has_asked_python_ = false;
  std::string trouble_;

  static std::vector<Installation> toolkits();
  static std::vector<Installation> wheels();
};

}  // namespace trainerd
