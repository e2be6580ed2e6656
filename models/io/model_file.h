// A model file describes a user's own network (see docs/model-files.md). ModelText is its
// normalized form, which travels with a job and is saved with its checkpoints.
#pragma once

#include "base/file.h"
#include "models/zoo/zoo.h"

namespace trainerd::file {
class Network;
}

namespace trainerd::inline models {

// A network is saved in the oldest version that can hold it.
constexpr int kModelFileFormatVersion = 2;

struct ModelText {
  std::string name;
  std::string network;   // It is one line, without the file's comments and spacing.
  std::string origin{};  // It holds each layer's line number and the path, for error messages.

  // These three and ModelSpec::build throw a BadInput that names the line and the layer.
  static ModelText read(const Path& path);
  // The network came from `path`. If that is a text, `lines` has each layer's line in it.
  static ModelText from(file::Network network, const Path& path,
                        const std::vector<Index>& lines = {});
  ModelSpec spec() const;
};

// A model is known by its name, so a file that is named like a built-in model gets a suffix.
std::string distinct_from_zoo(const std::string& name);

// Long networks are saved deflated, and two versions of zlib may deflate one text differently.
bool is_same_network(const std::string& first, const std::string& second);

}  // namespace trainerd::inline models
