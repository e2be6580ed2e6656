#include "daemon/config/resolver.h"

#include "base/log.h"
#include "base/text.h"
#include "daemon/config/assignments.h"
#include "daemon/config/data_options.h"
#include "daemon/config/head_fitting.h"
#include "daemon/config/model_spec.h"
#include "daemon/config/recipe.h"
#include "daemon/config/resume.h"

namespace trainerd::config {

RunConfig ConfigResolver::start(const std::optional<WeightsMetadata>& weights) {
  chosen_ = with_implied_head(chosen_);
  if (chosen_.boolean("fit_head") && initial_weights_in(chosen_).empty()) {
    if (written_by_user(given_).has("fit_head") || written_by_user(given_).has("fine_tune"))
      throw BadInput(
          "--fit_head and --fine_tune need a trained backbone. Give --init_weights, or leave out "
          "--model");
    for (const char* flag : {"fit_head", "fine_tune"}) chosen_.set(flag, "");
  }
  if (wants_default_backbone(given_)) {
    log_info(
        fmt::format("no model is named, so the backbone is the pretrained {}. --init_weights or "
                    "--model chooses another",
                    kDefaultBackbone));
  }
  if (only_fits_head(chosen_))
    log_info(
        "the backbone stays frozen, and a linear head is fitted to its features. --fine_tune then "
        "trains all layers");
  if (weights) {
    chosen_ = weights->as_defaults_for(chosen_).as_allowed_by(given_);
    pretrained_cropping_ = weights->pretrained_cropping();
  }
  const std::string folder = chosen_.text("train_dir");
  if (chosen_.boolean("eval") && !weights) {
    throw BadInput("--eval needs --init_weights, or a checkpoint in --train_dir{}",
                   folder.empty() ? "" : ", but none is in " + folder);
  }
  if (!chosen_.has("model") && !folder.empty())
    throw BadInput("{} holds no run to resume, and a new one needs --model or --data_dir", folder);
  return RunConfig::resolve(chosen_);
}

RunConfig ConfigResolver::resume(const std::string& saved) {
  const Settings& before = saved_.emplace(saved_settings(saved));
  const std::string folder = given_.text("train_dir");
  // The first release's fine-tune recipe fitted no head, and nor does a run whose head would be too
  // large. The same command must still resume them.
  if (before.text("fit_head") == "false") given_.set("fine_tune", "");
  if (given_.boolean("fine_tune") && !written_by_user(given_).has("fine_tune") &&
      !before.boolean("fit_head")) {
    log_info("the run began with an earlier form of this recipe, and keeps its own settings");
    given_ = written_by_user(given_);
  }
  if (given_.boolean("fine_tune") && before.has("folds") && !before.has("fold")) {
    throw BadInput(
        "the run in {} cross-validated a head, and those scores would not hold for a fine-tuned "
        "network. Give --fine_tune a new --train_dir",
        folder);
  }
  if (given_.boolean("eval") && before.boolean("fine_tune") && !given_.has("init_weights"))
    log_warning("this scores the newest checkpoint, but the run's model is --checkpoint=best");
  if (before.boolean("fit_head")) fit_image_size_to(model_spec_in(before));
  // The checkpoint's tensors would not fit after such a change, so --allow_changes cannot help.
  const Settings shapes = given_.only([](const Flag& flag) {
    return is_among(flag.name, {"model", "model_text", "num_classes"});
  });
  if (const std::string changed = describe_changes(shapes, before); !changed.empty()) {
    throw BadInput("{} holds a run with other settings: {}. Choose another --train_dir", folder,
                   changed);
  }
  const std::string changed = given_.boolean("eval") ? "" : describe_changes(given_, before);
  if (!changed.empty() && !given_.boolean("allow_changes")) refuse_changes(folder, changed);
  chosen_ = inherit(given_, before);
  if (names_data(before) && !names_data(chosen_)) {
    throw BadInput("the empty flags leave the run in {} with no data. Give --data_dir", folder);
  }
  RunConfig config = RunConfig::resolve(chosen_);
  if (!changed.empty())
    log_warning("resuming with changes: " + describe_changes(config.settings, before));
  return config;
}

RunConfig ConfigResolver::join(const std::string& saved, const std::string& precision) {
  const Settings before = saved_settings(saved);
  if (const std::string changed = describe_changes(given_, before); !changed.empty())
    throw BadInput("cannot join the job, which has other settings: {}", changed);
  // The job has decided what the flags that were taken back come to.
  given_ = given_.only([&](const Flag& flag) { return !given_.takes_back(flag.name); });
  chosen_ = inherit(given_, before);
  chosen_.set("precision", precision);
  return RunConfig::resolve(chosen_);
}

RunConfig ConfigResolver::fit_to(const Data& data, const ModelSpec& model,
                                 const WeightsMetadata* evaluated) {
  if (evaluated != nullptr) chosen_ = chosen_.over_saved(evaluated->settings_with_input());
  // Small images of one size are validated whole, so only photographs take the weights' fraction.
  if (data.common_shape || data.is_in_memory) pretrained_cropping_.set("eval_crop_fraction", "");
  if (!data.classes.task.is_classification()) {
    chosen_.set("task", name_of(data.classes.task.kind));
    if (!chosen_.has("crop")) pretrained_cropping_ = {};
  }
  if (may_hold_out() && data.held_out_fraction > 0) {
    chosen_.set_number("validation_fraction", data.held_out_fraction);
    log_info(fmt::format("the data has no validation split, so --validation_fraction={} makes one",
                         data.held_out_fraction));
  }
  if (chosen_.boolean("fit_head")) fit_image_size_to(model);
  if (!crop_keeps_whole_image(chosen_)) chosen_ = chosen_.over_saved(pretrained_cropping_);
  chosen_ = chosen_.over(choices_for(data, chosen_, model));
  return choose("num_classes", data.classes.size());
}

// A user who has not chosen the backbone cannot know the size of its patches.
void ConfigResolver::fit_image_size_to(const ModelSpec& model) {
  const ImageSize asked = ImageSize::parse(given_.text("image_size"));
  if (!asked.is_set() || written_by_user(given_).has("init_weights") || model.side_multiple == 1)
    return;
  const std::string size =
      ImageSize{model.side_for(asked.height), model.side_for(asked.width)}.text();
  if (size == asked.text()) return;
  log_info(fmt::format("{} takes whole patches of {} pixels, so --image_size={} becomes {}",
                       model.name, model.side_multiple, asked.text(), size));
  for (Settings* settings : {&given_, &chosen_}) settings->set("image_size", size);
}

bool ConfigResolver::may_hold_out() const {
  return chosen_.boolean("fit_head") && !chosen_.has("validation_fraction");
}

bool ConfigResolver::may_choose_precision() const {
  return chosen_.boolean("fit_head") && !saved_ && !precision_in(chosen_);
}

RunConfig ConfigResolver::choose_precision(Precision precision) {
  chosen_.set("precision", name_of(precision));
  log_info(fmt::format("--precision={} is the fastest that the CPU has", name_of(precision)));
  return RunConfig::resolve(chosen_);
}

RunConfig ConfigResolver::do_without_head(const std::string& why) {
  if (saved_ || written_by_user(given_).has("fit_head") ||
      (chosen_.has("folds") && !chosen_.has("fold")))
    throw BadInput("{}. A new run with --nofit_head trains the whole network instead", why);
  log_info(why + ". So no head is fitted first, and the whole network is trained");
  chosen_.set("fit_head", "false");
  chosen_.set("fine_tune", "");
  return RunConfig::resolve(chosen_);
}

RunConfig ConfigResolver::choose_batch_size(Index samples) { return choose("batch_size", samples); }

RunConfig ConfigResolver::choose_global_batch_size(Index samples) {
  return choose("global_batch_size", samples);
}

RunConfig ConfigResolver::choose_benchmark_length(Index steps, Index warmup_steps) {
  if (!chosen_.has("num_warmup_batches")) choose("num_warmup_batches", warmup_steps);
  return choose("num_batches", steps);
}

void ConfigResolver::confirm(const RunFacts& facts) const {
  const Settings resolved = RunConfig::resolve(chosen_).settings;
  Settings written = written_by_user(given_);
  if (saved_ && given_.boolean("eval")) {
    // It is usual to add --eval to the command that trained the run.
    written = written.only([&](const Flag& flag) {
      return !saved_->has(flag.name) || saved_->text(flag.name) != given_.text(flag.name);
    });
  } else if (saved_) {
    const std::string changed = describe_taken_back(given_, resolved, *saved_);
    if (!changed.empty() && !given_.boolean("allow_changes"))
      refuse_changes(given_.text("train_dir"), changed);
    if (!changed.empty()) log_warning("resuming with changes: " + changed);
  }
  for (const std::string& notice : unused_flag_notices(written, resolved, facts))
    log_warning(notice);
}

std::string ConfigResolver::shared_settings() const {
  const auto is_shared = [](const Flag& flag) {
    return flag.scope < Flag::Scope::free || flag.scope == Flag::Scope::action;
  };
  return chosen_.only(is_shared).encode();
}

void ConfigResolver::announce_recipe() const {
  if (const std::string message = describe_recipe(chosen_); !message.empty()) log_info(message);
}

// A choice of ours is kept as if the user had given it, so that a resumed run makes the same one.
RunConfig ConfigResolver::choose(const char* flag, Index value) {
  chosen_.set(flag, std::to_string(value));
  return RunConfig::resolve(chosen_);
}

}  // namespace trainerd::config
