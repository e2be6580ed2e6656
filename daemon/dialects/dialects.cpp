#include "daemon/dialects/dialects.h"

#include <algorithm>
#include <array>
#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/dialects/foreign_flags.h"

namespace trainerd {
namespace {

std::vector<std::string> given_among(const Settings& given, std::span<const Flag> flags) {
  std::vector<std::string> names;
  for (const Flag& flag : flags) {
    if (given.has(flag.name)) names.push_back(fmt::format("--{}", flag.name));
  }
  return names;
}

void refuse_what_would_matter(const Settings& given) {
  for (const Flag& flag : refused_flags()) {
    if (given.text(flag.name) == flag.fallback) continue;
    throw BadInput("--{}={} is not supported: {}", flag.name, printable(given.text(flag.name)),
                   flag.help);
  }
}

// --learning_rate is also the old name of one of tf_cnn_benchmarks' flags.
bool is_summaries(const Settings& given) {
  const std::size_t count = given_among(given, summaries_flags()).size();
  const bool has_other_job = std::ranges::any_of(
      std::array{"model", "train_dir", "init_weights", "data_name", "num_batches", "num_epochs"},
      [&](const char* flag) { return given.has(flag); });
  return count > (given.has("learning_rate") && has_other_job ? 1 : 0);
}

Settings meaning_of(const Settings& given) {
  const std::vector<std::string> paddles = given_among(given, paddle_flags());
  if (given.has("dialect")) {
    const auto is_untranslated = [](const Flag& flag) {
      return flag.scope == Flag::Scope::foreign;
    };
    const Settings left = given.only(is_untranslated);
    if (left.values().empty()) return {};
    throw BadInput("--{} cannot go with flags that are translated already",
                   left.values().begin()->first);
  }
  if (!paddles.empty() && !given.has("config")) {
    throw BadInput("{} is a flag of paddle_trainer, and needs its --config", paddles[0]);
  }
  if (paddles.empty())
    return is_summaries(given) ? meaning_in_summaries(given) : meaning_in_tf(given);
  if (const auto others = given_among(given, summaries_flags()); !others.empty()) {
    throw BadInput("{} is no flag of paddle_trainer, so it cannot go with --config", others[0]);
  }
  return meaning_in_paddle(given).over(meaning_in_tf(given));
}

}  // namespace

Settings translated(const Settings& given) {
  refuse_what_would_matter(given);
  Settings meaning = meaning_of(given);
  if (given.has("num_batches") || given.has("num_epochs")) {
    for (const char* length : {"num_batches", "num_epochs"}) meaning.set(length, "");
  }
  if (const std::vector<std::string> idle = given_among(given, idle_flags()); !idle.empty()) {
    log_info(fmt::format("these flags change nothing in trainerd: {}", join(idle, ", ")));
  }
  return given.over(meaning).only(
      [](const Flag& flag) { return flag.scope != Flag::Scope::foreign; });
}

}  // namespace trainerd
