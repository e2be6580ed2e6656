// This header finds the flags that the user gave, but that cannot matter in this run.
#pragma once

#include "daemon/config/settings.h"

namespace trainerd::config {

// These facts are known only once the data and the device are open.
struct RunFacts {
  bool is_on_gpu = false;
  bool is_alone = false;  // The job has one process, and no other can join it.
  bool has_validation = false;
  bool has_decoded_images = false;  // IDX files, for one, hold pixels and not image files.
};

// Returns a message for each reason why some of the `given` flags have no effect. `resolved` has
// all the settings of the run.
std::vector<std::string> unused_flag_notices(const Settings& given, const Settings& resolved,
                                             const RunFacts& facts);

}  // namespace trainerd::config
