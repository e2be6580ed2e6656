// This file reads lists of hosts in the forms that mpirun accepts: "a:2" in a flag, and
// "a slots=2" in a host file. A name that appears twice has two slots.

#include "base/encoding.h"
#include "base/text.h"
#include "daemon/config/cluster_config.h"

namespace trainerd::config {
namespace {

constexpr int kMaxSlots = 1024;
constexpr std::size_t kMaxHosts = 1024;
constexpr Index kMaxFileBytes = 1 << 20;

int slots_in(std::string_view text) {
  const int slots = parse_number<int>(text).value_or(0);
  if (slots >= 1 && slots <= kMaxSlots) return slots;
  throw BadInput("a host has from 1 to {} slots, not '{}'", kMaxSlots, printable(text));
}

HostEntry parse_entry(const std::string& text) {
  const std::size_t colon = text.rfind(':');
  const bool has_slots = colon != text.npos && (text.find(':') == colon || text[colon - 1] == ']');
  HostEntry entry{text.substr(0, has_slots ? colon : text.npos),
                  has_slots ? slots_in(text.substr(colon + 1)) : 0};
  if (entry.name.starts_with('[') && entry.name.ends_with(']'))
    entry.name = entry.name.substr(1, entry.name.size() - 2);
  const auto fits = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("-._:@%").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (entry.name.empty() || entry.name[0] == '-' || !std::ranges::all_of(entry.name, fits)) {
    throw BadInput("'{}' is not a valid host name", printable(text));
  }
  return entry;
}

void add(std::vector<HostEntry>& hosts, const HostEntry& entry) {
  const auto known = std::ranges::find(hosts, entry.name, &HostEntry::name);
  if (known == hosts.end()) {
    hosts.push_back(entry);
  } else {
    known->slots = std::max(known->slots, 1) + std::max(entry.slots, 1);
  }
  if (hosts.size() > kMaxHosts) throw BadInput("the limit is {} hosts", kMaxHosts);
}

void add_line(std::vector<HostEntry>& hosts, std::string line) {
  line.resize(std::min(line.find('#'), line.size()));
  std::ranges::replace_if(
      line, [](char c) { return c == '\t' || c == '='; }, ' ');
  std::vector<std::string> words = split(trim(line), ' ');
  std::erase(words, "");
  if (words.empty()) return;
  HostEntry entry = parse_entry(words[0]);
  for (std::size_t i = 1; i < words.size(); i += 2) {
    const std::string key = lower_case(words[i]);
    if (i + 1 == words.size() || !is_among(key, {"slots", "max_slots", "max-slots"})) {
      throw BadInput("unexpected word '{}'. A line looks like `n1 slots=2`", printable(words[i]));
    }
    if (key == "slots") entry.slots = slots_in(words[i + 1]);
  }
  add(hosts, entry);
}

std::vector<HostEntry> read_hostfile(const Path& path) {
  std::vector<HostEntry> hosts;
  int number = 0;
  for (const std::string& line : split(read_typed_text(path, kMaxFileBytes, "--hostfile"), '\n')) {
    try {
      ++number;
      add_line(hosts, line);
    } catch (const BadInput& error) {
      throw BadInput("{}, line {}: {}", path.string(), number, error.what());
    }
  }
  if (hosts.empty()) throw BadInput("{} names no host", path.string());
  return hosts;
}

}  // namespace

std::vector<HostEntry> hosts_in(const Settings& given) {
  if (!given.has("hostfile")) return hosts_in(given, "hosts");
  if (given.has("hosts")) throw BadInput("give either --hosts or --hostfile, not both");
  return read_hostfile(given.text("hostfile"));
}

std::vector<HostEntry> hosts_in(const Settings& given, const char* flag) {
  std::vector<HostEntry> hosts;
  for (const std::string& entry : split(given.text(flag), ',')) {
    if (!trim(entry).empty()) add(hosts, parse_entry(std::string(trim(entry))));
  }
  if (hosts.empty() && given.has(flag)) throw BadInput("--{} names no host", flag);
  return hosts;
}

bool names_hosts(const Settings& given) { return given.has("hosts") || given.has("hostfile"); }

}  // namespace trainerd::config
