#include "daemon/node/records.h"

#include "base/error.h"
#include "base/host.h"
#include "base/log.h"

namespace trainerd::node {

namespace fs = std::filesystem;

Path node_folder() {
  if (state_folder().empty()) throw BadInput("there is no home folder. Set $XDG_STATE_HOME");
  Path folder = Path(state_folder()) / host_name();
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error) fs::permissions(folder, fs::perms::owner_all, error);
  if (error) throw BadInput("cannot write to {}: {}", folder.string(), error.message());
  return folder;
}

bool is_plain_name(std::string_view text) {
  return !text.empty() && text.size() <= 64 &&
         text.find_first_not_of("0123456789abcdef") == text.npos;
}

void write_record(const Path& file, wire::JobRecord record) {
  std::error_code ignored;
  fs::create_directories(file.parent_path(), ignored);
  record.set_format_version(kJobFormatVersion);
  AtomicFile draft(file, fmt::format("-{}", getpid()));
  fs::permissions(draft.file().path(), fs::perms::owner_read | fs::perms::owner_write, ignored);
  draft.file().write(record.SerializeAsString());
  draft.publish();
}

std::optional<wire::JobRecord> read_record(const Path& file) {
  const std::optional<std::string> bytes = read_text_if_readable(file);
  if (!bytes) return std::nullopt;
  wire::JobRecord record;
  const bool is_valid = record.ParseFromString(*bytes) && is_plain_name(record.spec().id()) &&
                        record.spec().own_share() >= 0 &&
                        record.spec().own_share() < record.spec().shares_size();
  if (is_valid && record.format_version() == kJobFormatVersion) return record;
  log_warning(fmt::format("skipping {}, which is {}", file.string(),
                          is_valid ? "from a later release" : "damaged"));
  return std::nullopt;
}

wire::JobRecord without_secrets(wire::JobRecord record) {
  record.mutable_spec()->clear_token();
  record.mutable_spec()->clear_variables();
  return record;
}

wire::NodeCall make_call(wire::NodeCall::Kind kind, const std::string& id) {
  wire::NodeCall call;
  call.set_kind(kind);
  call.set_id(id);
  return call;
}

config::JobFlags flags_of(const wire::JobSpec& spec) {
  config::NamedValues flags;
  for (const wire::Pair& flag : spec.flags()) flags[flag.name()] = flag.value();
  return config::JobFlags::from(flags);
}

}  // namespace trainerd::node
