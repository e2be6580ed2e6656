#include "daemon/job/resume.h"

#include <fmt/core.h>

namespace trainerd {

Settings inherit(const Settings& given, const Settings& saved) {
  // Half of an old recipe would not go with half of a new one.
  const auto in_recipe = [](const Flag& flag) { return flag.scope == Flag::Scope::recipe; };
  const bool has_new_recipe = !changes(given.only(in_recipe), saved).empty();
  Settings kept = saved.only([&](const Flag& flag) { return !has_new_recipe || !in_recipe(flag); });
  if (has_new_recipe && given.over(saved).text("optimizer") == saved.text("optimizer")) {
    kept.set("optimizer", saved.text("optimizer"));
    kept.set("nesterov", saved.text("nesterov"));
  }
  if (given.has("num_batches") || given.has("num_epochs")) {
    kept.set("num_batches", "");
    kept.set("num_epochs", "");
  }
  return given.over(kept);
}

std::vector<std::string> changes(const Settings& given, const Settings& saved) {
  std::vector<std::string> phrases;
  for (const auto& [name, value] : given.values()) {
    const std::string before = saved.text(name);
    if (!find_flag(name)->affects_result() || value == before) continue;
    phrases.push_back(
        fmt::format("--{} was {} and is now {}", name, before.empty() ? "not set" : before, value));
  }
  return phrases;
}

}  // namespace trainerd
