// These functions compare and merge the flags of a command with those that its train folder saved.
#pragma once

#include "daemon/config/settings.h"

namespace trainerd::config {

// Reads the settings that a checkpoint holds.
Settings saved_settings(std::string_view encoded);

// Returns the settings of a resumed run: those given now, and the saved ones that are not taken
// back.
Settings inherit(const Settings& command, const Settings& saved);

// Says which given settings would change the saved run's result. Returns "" if none would.
std::string describe_changes(const Settings& given, const Settings& saved);

// It does the same for the flags that were taken back. Their defaults may equal what was saved, so
// it needs the run's `resolved` settings.
std::string describe_taken_back(const Settings& given, const Settings& resolved,
                                const Settings& saved);

// Throws the BadInput that points the user to --allow_changes.
[[noreturn]] void refuse_changes(const Path& train_dir, const std::string& changes);

}  // namespace trainerd::config
