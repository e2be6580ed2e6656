#pragma once

#include "daemon/setup.h"

namespace trainerd {

// A train folder of the user's own, for a process that must not write to the job's. Empty if there
// is no home folder.
Path private_folder(std::uint64_t job, std::string_view purpose);

// The state of a side that cannot go on, in a private folder that a new job can resume from.
class Rescue {
 public:
  // Once. Of those that share a home folder, only the first writes it.
  void write(const Setup& setup, const Position& at);
  // The job has gone on after all.
  void discard();

 private:
  bool has_tried_ = false;
  Path written_;
};

}  // namespace trainerd
