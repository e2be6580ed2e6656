#include "daemon/launch/assignment.h"

#include "base/file.h"
#include "base/host.h"
#include "base/json.h"

namespace trainerd::launch {

std::optional<RoleAssignment> RoleAssignment::of_this_process() {
  auto fields = parse_json_object(environment(kVariable).value_or(""));
  if (fields.empty()) return std::nullopt;
  fields.insert({{"doors_file", ""}, {"local_index", Index{0}}, {"local_workers", Index{1}}});
  const auto text = [&](const char* name) { return std::get<std::string>(fields.at(name)); };
  const auto number = [&](const char* name) {
    return static_cast<int>(std::get<Index>(fields.at(name)));
  };
  TaskIdentity identity{.job = text("job"),
                        .is_ps = number("is_ps") != 0,
                        .index = number("index"),
                        .workers = number("workers"),
                        .ps_count = number("ps_count"),
                        .rendezvous = parse_addresses(text("lobby")),
                        .is_by_hand = number("is_by_hand") != 0,
                        .may_serve = number("may_serve") != 0,
                        .local_index = number("local_index"),
                        .local_workers = number("local_workers")};
  if (!text("host").empty()) identity.address = {text("host"), number("port")};
  return RoleAssignment{identity, number("has_listener") != 0, text("progress_file"),
                        text("doors_file")};
}

bool RoleAssignment::has_job_begun() const {
  return !read_text_if_readable(peers_file).value_or("").empty();
}

// A daemon may start roles of another release, so keys may be added but never changed.
std::string RoleAssignment::encode() const {
  const Address address = identity.address.value_or(Address());
  return json_object({{"job", identity.job},
                      {"is_ps", Index{identity.is_ps}},
                      {"index", Index{identity.index}},
                      {"workers", Index{identity.workers}},
                      {"ps_count", Index{identity.ps_count}},
                      {"lobby", text_of(identity.rendezvous)},
                      {"is_by_hand", Index{identity.is_by_hand}},
                      {"may_serve", Index{identity.may_serve}},
                      {"host", address.host},
                      {"port", Index{address.port}},
                      {"local_index", Index{identity.local_index}},
                      {"local_workers", Index{identity.local_workers}},
                      {"has_listener", Index{has_listener}},
                      {"progress_file", progress_file},
                      {"doors_file", peers_file}});
}

}  // namespace trainerd::launch
