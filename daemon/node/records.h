#pragma once

#include <optional>

#include "base/file.h"
#include "daemon/node.pb.h"

namespace trainerd {

constexpr int kJobFormatVersion = 1;
constexpr const char* kNodePurpose = "node";

// This host's folder in the user's state folder, which several hosts may share. Only the user can
// enter it. Throws BadInput.
Path node_folder();

// Whether a text can name a job or a build, and so a file.
bool is_plain_name(std::string_view text);

void write_record(const Path& file, wire::JobRecord record);
// Warns of one that is damaged or from a later release.
std::optional<wire::JobRecord> read_record(const Path& file);

wire::JobRecord without_secrets(wire::JobRecord record);
std::string flag_in(const wire::JobSpec& spec, std::string_view name);
inline const wire::Share& own_share(const wire::JobSpec& spec) {
  return spec.shares(spec.own_share());
}

}  // namespace trainerd
