// These functions decide which of a run's saved data flags still apply when a command names data.
#pragma once

#include <array>

#include "daemon/config/settings.h"

namespace trainerd::config {

inline constexpr std::array<const char*, 4> kDataLocationFlags{"data_dir", "train_data",
                                                               "validation_data", "image_root"};

// Returns `saved` without the paths that would override the given --data_dir or --train_data. A
// path inside the saved --data_dir moves with that folder.
Settings without_replaced_data(Settings saved, const Settings& given);

// Says whether the flags could make --eval score other samples than the run validated on.
bool chooses_scored_data(const Settings& given);

// ScoredData compares the data that --eval or `report` is asked to score with a run's own.
class ScoredData {
 public:
  ScoredData(Settings given, Settings saved) : given_(std::move(given)), saved_(std::move(saved)) {}

  bool has_new_paths() const;
  // Returns the settings that read the named data as the run read its own, if the run's data may
  // have moved there and a saved flag would then apply.
  std::optional<Settings> as_if_moved() const;

  // Each logs what will be scored, and returns the given settings, to go over the saved ones.
  Settings as_own_data() const;
  Settings as_other_data() const;

 private:
  // Returns the saved flags that say which part of the run's data is for validation.
  std::vector<std::string> saved_selection() const;

  Settings given_;
  Settings saved_;
};

}  // namespace trainerd::config
