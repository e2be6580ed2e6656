#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/index.h"
#include "daemon/job/flags.h"

namespace trainerd {

// Values for some of the flags. A job's settings come in layers: what the user gave, over what the
// train folder saved, over the model's recipe, over the defaults.
class Settings {
 public:
  using Filter = std::function<bool(const Flag&)>;

  // Throws BadInput for a value that the flag does not take. An empty one unsets the flag.
  void set(std::string_view name, std::string_view text);
  void set_number(std::string_view name, double value);

  bool has(std::string_view name) const { return values_.contains(name); }
  const std::map<std::string, std::string, std::less<>>& values() const { return values_; }

  // These fall back on the flag's default, and then on nothing, zero or false.
  std::string text(std::string_view name) const;
  Index integer(std::string_view name) const;
  double real(std::string_view name) const;
  bool boolean(std::string_view name) const { return text(name) == "true"; }
  std::vector<std::string> list(std::string_view name) const;
  // Of a text like "1,2.5". Throws BadInput.
  std::vector<double> numbers(std::string_view name) const;

  Settings over(const Settings& lower) const;
  Settings only(const Filter& wanted) const;
  static Settings defaults();

  // One ASCII line, whatever bytes the values hold. Checkpoints store this form.
  std::string encode() const;
  static Settings decode(std::string_view line);

  std::vector<std::string> as_words() const;
  std::string as_flag_file() const;

  bool operator==(const Settings&) const = default;

 private:
  std::map<std::string, std::string, std::less<>> values_;
};

}  // namespace trainerd
