#include "daemon/launch/assignment.h"

#include "base/host.h"
#include "base/json.h"

namespace trainerd {

std::optional<Assignment> Assignment::of_this_process() {
  auto fields = parse_json_object(environment(kVariable).value_or(""));
  if (fields.empty()) return std::nullopt;
  fields.insert({{"doors_file", ""}, {"local_index", Index{0}}, {"local_workers", Index{1}}});
  const auto text = [&](const char* name) { return std::get<std::string>(fields.at(name)); };
  const auto number = [&](const char* name) {
    return static_cast<int>(std::get<Index>(fields.at(name)));
  };
  Seat seat{.job = text("job"),
            .is_ps = number("is_ps") != 0,
            .index = number("index"),
            .workers = number("workers"),
            .ps_count = number("ps_count"),
            .lobby = parse_addresses(text("lobby")),
            .is_by_hand = number("is_by_hand") != 0,
            .may_serve = number("may_serve") != 0,
            .local_index = number("local_index"),
            .local_workers = number("local_workers")};
  if (!text("host").empty()) seat.address = {text("host"), number("port")};
  return Assignment{seat, number("has_listener") != 0, text("progress_file"), text("doors_file")};
}

// A daemon starts roles of other releases, so fields may be added but none changed.
std::string Assignment::text() const {
  const Address address = seat.address.value_or(Address());
  return json_object({{"job", seat.job},
                      {"is_ps", Index{seat.is_ps}},
                      {"index", Index{seat.index}},
                      {"workers", Index{seat.workers}},
                      {"ps_count", Index{seat.ps_count}},
                      {"lobby", text_of(seat.lobby)},
                      {"is_by_hand", Index{seat.is_by_hand}},
                      {"may_serve", Index{seat.may_serve}},
                      {"host", address.host},
                      {"port", Index{address.port}},
                      {"local_index", Index{seat.local_index}},
                      {"local_workers", Index{seat.local_workers}},
                      {"has_listener", Index{has_listener}},
                      {"progress_file", progress_file},
                      {"doors_file", doors_file}});
}

}  // namespace trainerd
