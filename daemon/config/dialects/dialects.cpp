#include "daemon/config/dialects/dialects.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/config/dialects/foreign_flags.h"

namespace trainerd::config {
namespace {

bool is_foreign(const Flag& flag) { return flag.scope == Flag::Scope::foreign; }

std::vector<std::string> given_among(const Settings& given, std::span<const Flag> flags) {
  std::vector<std::string> names;
  for (const Flag& flag : flags) {
    if (given.has(flag.name)) names.push_back(fmt::format("--{}", flag.name));
  }
  return names;
}

// --learning_rate is also the old name of one of tf_cnn_benchmarks' flags.
bool is_summaries(const Settings& given) {
  const std::size_t count = given_among(given, summaries_flags()).size();
  const bool has_other_job = std::ranges::any_of(
      std::array{"model", "train_dir", "init_weights", "data_name", "num_batches", "num_epochs"},
      [&](const char* flag) { return given.has(flag); });
  return count > (given.has("learning_rate") && has_other_job ? 1 : 0);
}

Settings implied_by(const Settings& given) {
  const std::vector<std::string> paddle_names = given_among(given, paddle_flags());
  if (given.has("dialect")) {
    const Settings left = given.only(is_foreign);
    const bool lost_length =
        given.has("max_steps") && !given.has("num_batches") && !given.has("num_epochs");
    if (left.values().empty() && !lost_length) return {};
    throw BadInput("--{} cannot go with flags that are translated already",
                   lost_length ? "max_steps" : left.values().begin()->first);
  }
  if (!paddle_names.empty() && !given.has("config")) {
    throw BadInput("{} is a flag of paddle_trainer, and needs its --config", paddle_names[0]);
  }
  if (paddle_names.empty())
    return is_summaries(given) ? implied_by_summaries(given) : implied_by_tf(given);
  if (const auto others = given_among(given, summaries_flags()); !others.empty()) {
    throw BadInput("{} is not a flag of paddle_trainer, so it cannot go with --config", others[0]);
  }
  return implied_by_paddle(given).over(implied_by_tf(given));
}

}  // namespace

Settings translated(const Settings& given) {
  for (const Flag& flag : refused_flags()) {
    if (given.text(flag.name) == flag.default_value) continue;
    throw BadInput("--{}={} is not supported: {}", flag.name, printable(given.text(flag.name)),
                   flag.help);
  }
  Settings implied = implied_by(given);
  if (given.has("train_data")) implied.set("data_dir", "");
  if (given.has("num_batches") || given.has("num_epochs")) {
    for (const char* length : {"num_batches", "num_epochs"}) implied.set(length, "");
  }
  if (const std::vector<std::string> ignored = given_among(given, idle_flags()); !ignored.empty()) {
    log_info(fmt::format("these flags change nothing in trainerd: {}", join(ignored, ", ")));
  }
  return given.over(implied).only(std::not_fn(is_foreign));
}

}  // namespace trainerd::config
