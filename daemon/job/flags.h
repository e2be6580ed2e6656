#pragma once

#include <span>
#include <string>
#include <string_view>

namespace trainerd {

struct Flag {
  // What a flag means to a run that resumes.
  enum class Scope {
    result,     // Saved. Changing it changes the result.
    recipe,     // The same, but a model's recipe gives these as a set.
    length,     // Saved, and may change.
    free,       // Saved, and may change, even between ranks. Data is known by its content.
    operation,  // Not saved.
    action,     // Not saved, and left out of the `flags` file too.
    launch,     // The same, and may differ between processes. It says who runs where.
    foreign,    // Another tool's, which a dialect translates away.
    command,    // Of a command other than training.
  };

  struct Type {
    enum class Kind { boolean, integer, real, text, path, choice, list };
    Kind kind;  // A list grows by a line each time that its flag is given.
    double least = 0;
    double most = 0;
    const char* choices = "";  // With commas between them.
  };

  const char* name;
  Scope scope;
  Type type;
  const char* fallback;  // The default, or "" where there is none or trainerd chooses.
  const char* help;
  const char* alias = nullptr;

  bool is_saved() const { return scope < Scope::operation; }
  bool affects_result() const { return scope == Scope::result || scope == Scope::recipe; }
};

inline bool is_for_training(const Flag& flag) { return flag.scope != Flag::Scope::command; }

struct FlagGroup {
  const char* title;  // Empty for flags that --help leaves out.
  std::span<const Flag> flags;
};

std::span<const FlagGroup> flag_groups();
// Null for an unknown name.
const Flag* find_flag(std::string_view name);

// The one spelling of a value, so that equal values are equal texts. Throws BadInput.
std::string canonical_value(const Flag& flag, std::string_view text);

}  // namespace trainerd
