#include "daemon/job/resume.h"

#include <fmt/core.h>

#include "base/file.h"

namespace trainerd {
namespace {

void unset(Settings& settings, std::initializer_list<const char*> names) {
  for (const char* name : names) settings.set(name, "");
}

// Takes from a saved schedule what cannot go with the given flags.
void make_way(Settings& kept, const Settings& given) {
  constexpr const char* kRate = "init_learning_rate";
  constexpr const char* kFloor = "minimum_learning_rate";
  constexpr const char* kPiecewise = "piecewise_learning_rate_schedule";
  const bool stairs = given.real("num_epochs_per_decay") > 0;
  const bool cosine = given.boolean("cosine_decay");
  if (cosine || given.has(kPiecewise) || given.has("num_epochs_per_decay") != stairs) {
    unset(kept, {"num_epochs_per_decay", "learning_rate_decay_factor"});
  }
  if (stairs || given.has(kPiecewise)) unset(kept, {"cosine_decay"});
  if (stairs || cosine || given.has(kRate)) unset(kept, {kPiecewise});

  // Adam's rates and the other optimizers' do not carry over.
  const Settings merged = given.over(kept);
  const auto is_adam = [](const Settings& s) { return s.text("optimizer").starts_with("adam"); };
  if (given.has(kRate) && kept.real(kRate) > 0 && given.text(kRate) != kept.text(kRate)) {
    kept.set_number(kFloor, kept.real(kFloor) * given.real(kRate) / kept.real(kRate));
  } else if (given.has(kPiecewise) || is_adam(merged) != is_adam(kept)) {
    unset(kept, {kRate, kFloor});
  }
  if (!merged.boolean("cosine_decay") && merged.real("num_epochs_per_decay") == 0) {
    unset(kept, {kFloor});
  }
}

bool is_same(std::string_view flag, const Settings& saved, const std::string& now) {
  const std::string before = saved.text(flag);
  // Weights are read only at the very first start, so they may have moved since.
  if (flag == "init_weights") return Path(before).filename() == Path(now).filename();
  // PyTorch's weights make a resnet50 the v1.5 that they are for.
  return before == now || (flag == "model" && saved.has("init_weights") && before == now + "_v1.5");
}

}  // namespace

Settings inherit(const Settings& given, const Settings& saved) {
  Settings kept = saved;
  make_way(kept, given);
  if (given.has("num_batches") || given.has("num_epochs")) {
    unset(kept, {"num_batches", "num_epochs"});
  }
  Settings merged = given.over(kept);
  if (is_same("model", saved, given.text("model"))) merged.set("model", saved.text("model"));
  return merged;
}

std::vector<std::string> changes(const Settings& given, const Settings& saved) {
  std::vector<std::string> phrases;
  for (const auto& [name, value] : given.values()) {
    const std::string before = saved.text(name);
    if (!find_flag(name)->affects_result() || is_same(name, saved, value)) continue;
    phrases.push_back(name == "model_text"
                          ? "the model file has changed"
                          : fmt::format("--{} was {} and is now {}", name,
                                        before.empty() ? "not set" : before, value));
  }
  return phrases;
}

}  // namespace trainerd
