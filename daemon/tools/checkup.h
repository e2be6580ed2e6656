#pragma once

#include <vector>

#include "daemon/job/settings.h"

namespace trainerd {

struct Diagnosis {
  std::string level;  // "ok", "note", or "problem" for what would stop a run.
  std::string topic;
  std::string text;
  std::string remedy{};      // Where the text does not end with one.
  std::string must_match{};  // On all hosts of a job.
};

// How fit this host is for a run with these flags. It changes nothing but trainerd's cache.
std::vector<Diagnosis> check_up(const Settings& given);

}  // namespace trainerd
