// This header has helpers for the messages of node.proto, and keeps job records on disk.
#pragma once

#include "daemon/config/remote_job.h"
#include "daemon/node/node.pb.h"

namespace trainerd::node {

constexpr int kJobFormatVersion = 1;
constexpr const char* kNodePurpose =
    "node";  // The key for talking to daemons is derived with this.

// Returns this host's private folder within the user's state folder. Throws BadInput.
Path node_folder();

// Returns whether the text can be a job's id or a build's hash, and so is safe as a file name.
bool is_plain_name(std::string_view text);

void write_record(const Path& file, wire::JobRecord record);
// Warns and returns nothing if the record is damaged or from a later release.
std::optional<wire::JobRecord> read_record(const Path& file);

wire::JobRecord without_secrets(wire::JobRecord record);
config::JobFlags flags_of(const wire::JobSpec& spec);
wire::NodeCall make_call(wire::NodeCall::Kind kind, const std::string& id = "");
inline const wire::Share& own_share(const wire::JobSpec& spec) {
  return spec.shares(spec.own_share());
}

}  // namespace trainerd::node
