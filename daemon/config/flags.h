// A Flag is a row of the table in flags.cpp, which drives the parser, the help and saved settings.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/index.h"

namespace trainerd::config {

struct Flag {
  // The scope says whether a run saves the flag, and whether the flag may change on a resume.
  enum class Scope {
    result,     // It is saved, and a change needs --allow_changes.
    recipe,     // It is like `result`, but a model's recipe supplies these flags as a set.
    length,     // It is saved, and may change.
    free,       // It is saved, and may change or differ between ranks.
    operation,  // It is not saved. Neither is any flag of the scopes below.
    action,     // It stays out of the `flags` file too, as do those below.
    launch,     // It says who runs where, and may differ between processes.
    foreign,    // It belongs to another tool, and a dialect translates it.
    command,    // It belongs to a command other than training.
  };

  struct Type {
    // A size is the side of a square, or HxW.
    enum class Kind { boolean, integer, real, size, text, path, choice, list };
    Kind kind;  // A list gains a line each time that its flag is repeated.
    double least = 0;
    double most = 0;
    const char* choices = "";  // Commas separate the choices.
  };

  const char* name;
  Scope scope;
  Type type;
  const char* default_value;  // It is "" where there is none, or where trainerd chooses.
  const char* help;
  const char* alias = nullptr;

  bool is_common() const;  // --help lists such flags first.
  bool is_saved() const { return scope < Scope::operation; }
  bool affects_result() const { return scope == Scope::result || scope == Scope::recipe; }
};

inline bool is_for_training(const Flag& flag) { return flag.scope != Flag::Scope::command; }

struct FlagGroup {
  const char* title;  // --help leaves out a group whose title is empty.
  std::span<const Flag> flags;
};

std::span<const FlagGroup> flag_groups();
// Returns null for an unknown name.
const Flag* find_flag(std::string_view name);

// Checks a value and normalizes its spelling, so that equal values compare equal. Throws BadInput.
std::string canonical_value(const Flag& flag, std::string_view text);

// An ImageSize is the value of a flag such as --image_size. Both sides are 0 if the flag is not
// set.
struct ImageSize {
  Index height = 0;
  Index width = 0;

  // A side that is not a whole number reads as 0.
  static ImageSize parse(std::string_view text);
  // This is the flag's canonical value, which for a square is a single number.
  std::string text() const;
  bool is_set() const { return height > 0; }
  bool is_square() const { return height == width; }
};

}  // namespace trainerd::config
