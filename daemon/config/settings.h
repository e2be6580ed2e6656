// This header has Settings: flags and their values, as text. Only config/ can look a flag up by
// name. The other layers pass Settings along, save them and send them, and read typed configs.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/file.h"
#include "daemon/config/flags.h"

namespace trainerd::config {

class Settings {
 public:
  using Filter = std::function<bool(const Flag&)>;

  // Throws BadInput for a value that the flag does not take. An empty value unsets the flag.
  void set(std::string_view name, std::string_view text);
  void set_number(std::string_view name, double value);
  // Unsets the flag, and remembers that neither a saved run nor weights may supply it.
  void take_back(std::string_view name);
  bool takes_back(std::string_view name) const { return taken_back_.contains(name); }
  const std::set<std::string, std::less<>>& taken_back() const { return taken_back_; }

  bool has(std::string_view name) const { return values_.contains(name); }
  const std::map<std::string, std::string, std::less<>>& values() const { return values_; }

  // For a flag that is not set, these return its default, or else "", zero or false.
  std::string text(std::string_view name) const;
  Index integer(std::string_view name) const;
  double real(std::string_view name) const;
  bool boolean(std::string_view name) const { return text(name) == "true"; }
  // Returns nothing if the flag is not set.
  std::optional<Path> path(std::string_view name) const;
  std::vector<std::string> list(std::string_view name) const;
  // Parses a value such as "1,2.5". Throws BadInput.
  std::vector<double> numbers(std::string_view name) const;

  // Returns these settings, with those of `lower` for the flags that these do not set.
  Settings over(const Settings& lower) const;
  // Returns these settings without the values of the flags that `given` takes back.
  Settings as_allowed_by(const Settings& given) const;
  Settings over_saved(const Settings& saved) const { return over(saved).as_allowed_by(*this); }
  Settings only(const Filter& wanted) const;
  static Settings defaults();

  // The encoded form is one ASCII line, whatever bytes the values hold. Checkpoints store it.
  std::string encode() const;
  static Settings decode(std::string_view line);

  // These three give a flag that was taken back an empty value, which takes it back again.
  std::map<std::string, std::string, std::less<>> as_pairs() const;
  std::vector<std::string> as_words() const;
  std::string as_flag_file() const;

  bool operator==(const Settings&) const = default;

 private:
  std::map<std::string, std::string, std::less<>> values_;
  std::set<std::string, std::less<>> taken_back_;  // None of these has a value.
};

}  // namespace trainerd::config
