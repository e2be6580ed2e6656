#include "daemon/config/resume.h"

#include "base/error.h"
#include "base/text.h"
#include "daemon/config/data_location.h"
#include "daemon/config/head_fitting.h"
#include "daemon/config/input_options.h"
#include "daemon/config/model_args.h"
#include "daemon/config/model_spec.h"
#include "daemon/config/recipe.h"
#include "models/io/model_file.h"

namespace trainerd::config {
namespace {

void unset(Settings& settings, std::initializer_list<const char*> names) {
  for (const char* name : names) settings.set(name, "");
}

// Removes the parts of a saved learning rate schedule that contradict the given flags.
void drop_conflicting_schedule(Settings& kept, const Settings& given) {
  constexpr const char* kRate = "init_learning_rate";
  constexpr const char* kFloor = "minimum_learning_rate";
  constexpr const char* kPiecewise = "piecewise_learning_rate_schedule";
  const bool step_decay = given.real("num_epochs_per_decay") > 0;
  const bool cosine = given.boolean("cosine_decay");
  if (cosine || given.has(kPiecewise) || given.has("num_epochs_per_decay") != step_decay) {
    unset(kept, {"num_epochs_per_decay", "learning_rate_decay_factor"});
  }
  if (step_decay || given.has(kPiecewise)) unset(kept, {"cosine_decay"});
  if (step_decay || cosine || given.has(kRate)) unset(kept, {kPiecewise});

  // A learning rate that suits Adam does not suit the other optimizers, nor the reverse.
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

// A model's recipe supplies its schedule only as a whole, so the saved rest of the schedule would
// keep it from refilling a part that was taken back.
Settings with_schedule_defaults(const Settings& given, const Settings& saved) {
  Settings filled = given;
  for (const std::string& name : given.taken_back()) {
    if (find_flag(name)->scope != Flag::Scope::recipe || !saved.has(name)) continue;
    const Settings others = saved.only([&](const Flag& flag) {
      const bool is_optimizer = flag.name == std::string_view("optimizer");
      return flag.scope != Flag::Scope::recipe || (is_optimizer && name != "nesterov");
    });
    Settings fresh = given.over_saved(others);
    // The recipe's rate depends on the global batch size, whose default is not chosen yet.
    if (!fresh.has("global_batch_size"))
      fresh.set("global_batch_size", saved.text("global_batch_size"));
    const std::string value = with_recipe(fresh).text(name);
    if (!value.empty()) filled.set(name, value == saved.text(name) ? "" : value);
  }
  return filled;
}

// The validation's saved crop was chosen to suit the saved --crop.
void drop_conflicting_crop(Settings& kept, const Settings& given) {
  const Settings merged = given.over_saved(kept);
  if (merged.text("crop") != kept.text("crop") &&
      (crop_keeps_whole_image(merged) || crop_keeps_whole_image(kept))) {
    unset(kept, {"eval_crop_mode", "eval_crop_fraction"});
  }
  if (given.text("eval_crop_mode") == "letterbox" && kept.text("eval_crop_mode") != "letterbox")
    unset(kept, {"eval_crop_fraction"});
}

std::string describe_change(const std::string& flag, const std::string& before,
                            const std::string& now) {
  return fmt::format("--{} was {} and is now {}", flag, before.empty() ? "not set" : before,
                     now.empty() ? "not set" : now);
}

bool is_same(std::string_view flag, const Settings& saved, const std::string& now) {
  const std::string before = saved.text(flag);
  // Weights are read only at the very first start, so they may have moved since.
  if (flag == "init_weights") return Path(before).filename() == Path(now).filename();
  if (flag == "model_text") return is_same_network(before, now);
  // The saved arguments include those that the weights brought.
  if (flag == "model_args" && saved.has("init_weights"))
    return before == now || merge_model_args(now, before) == before;
  // --model=resnet50 was saved as resnet50_v1.5 if the run began from PyTorch's weights.
  return before == now || (flag == "model" && saved.has("init_weights") && before == now + "_v1.5");
}

}  // namespace

Settings saved_settings(std::string_view encoded) {
  return with_distinct_model_name(Settings::decode(encoded));
}

Settings inherit(const Settings& command, const Settings& saved) {
  const Settings given = with_schedule_defaults(command, saved);
  Settings kept = without_replaced_data(saved, given);
  drop_conflicting_crop(kept, given);
  kept = kept.as_allowed_by(given);
  drop_conflicting_schedule(kept, given);
  if (given.has("num_batches") || given.has("num_epochs")) {
    unset(kept, {"num_batches", "num_epochs"});
  }
  const std::string policy = with_recipe(given.over(kept)).text("auto_augment");
  if (policy.empty() || policy == "trivial_augment") {
    unset(kept, {"rand_augment_magnitude", "rand_augment_ops"});
  }
  Settings merged = given.over(kept);
  for (const char* flag : {"model", "model_args"}) {
    if (is_same(flag, saved, given.text(flag))) merged.set(flag, saved.text(flag));
  }
  return merged.as_allowed_by(given);
}

std::string describe_changes(const Settings& given, const Settings& saved) {
  std::vector<std::string> phrases;
  for (const auto& [name, value] : given.values()) {
    if (!find_flag(name)->affects_result() || is_same(name, saved, value)) continue;
    if (only_fits_head(saved) && only_affects_steps(*find_flag(name))) continue;
    phrases.push_back(name == "model_text" ? "the model file has changed"
                                           : describe_change(name, saved.text(name), value));
  }
  return join(phrases, "; ");
}

std::string describe_taken_back(const Settings& given, const Settings& resolved,
                                const Settings& saved) {
  std::vector<std::string> phrases;
  for (const std::string& name : given.taken_back()) {
    if (find_flag(name)->affects_result() && resolved.text(name) != saved.text(name))
      phrases.push_back(describe_change(name, saved.text(name), resolved.text(name)));
  }
  return join(phrases, "; ");
}

void refuse_changes(const Path& train_dir, const std::string& changes) {
  throw BadInput(
      "{} holds a run with other settings: {}. Choose another --train_dir, or add "
      "--allow_changes to resume it anyway",
      train_dir.string(), changes);
}

}  // namespace trainerd::config
