// A LibraryFinder loads NVIDIA's libraries from wherever people have them: the system's paths, a
// toolkit's folder, or the wheels that came with PyTorch.
#pragma once

#include <string>
#include <vector>

#include "base/file.h"

namespace trainerd::train {

class LibraryFinder {
 public:
  // Returns false if no library has that name. The installation that has it is tried first from
  // then on, because the libraries of one installation fit together.
  bool load(const std::string& name);

  // Error messages list the places that are searched.
  static constexpr const char* kPlaces =
      "LD_LIBRARY_PATH, the system's folders, CUDA_HOME, CONDA_PREFIX, /usr/local/cuda* and the "
      "packages of python3";
  // Says why a file that exists did not load, or returns "".
  const std::string& load_error() const { return load_error_; }

 private:
  // An installation is a list of folders. An empty path stands for the system's own search.
  using Installation = std::vector<Path>;

  bool load_from_known(const std::string& name, std::size_t first);

  std::vector<Installation> installations_ = toolkits();
  bool has_asked_python_ = false;
  std::string load_error_;

  static std::vector<Installation> toolkits();
  static std::vector<Installation> wheels();
};

}  // namespace trainerd::train
