// These are the settings of a run that fits a linear head to a frozen backbone. A command that
// names data and no model is such a run, on a backbone that trainerd chooses.
#pragma once

#include "daemon/config/settings.h"

namespace trainerd::config {

constexpr const char* kDefaultBackbone = "hf:facebook/dinov2-small";
constexpr const char* kDefaultBackboneModel = "vit_small_patch14_dinov2";

// Says whether a new run with these flags leaves the choice of its model to trainerd.
bool wants_default_backbone(const Settings& given);
// Adds the backbone and --fit_head where the flags imply them. This is for a new run.
Settings with_implied_head(Settings given);

// `saved` is a checkpoint's encoded settings.
bool began_with_fitted_head(std::string_view saved);
// Such a run ends once the head is fitted, and takes no optimizer step.
bool only_fits_head(const Settings& settings);
// Such a run ignores these flags and does not save them, so that a later --fine_tune can set them.
bool only_affects_steps(const Flag& flag);

// Says whether --folds needs a whole run for each fold. A head alone is fitted to all in one run.
bool trains_each_fold(const Settings& given);
// A job of a scheduler, or one that is started by hand, can be only one of those runs.
[[noreturn]] void refuse_folds_in_one_job();

}  // namespace trainerd::config
