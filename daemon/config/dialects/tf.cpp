// Translates the flags of tf_cnn_benchmarks. Most of them are trainerd's own flags already, and its
// default learning rates are in config/recipe.cpp.

#include "daemon/config/dialects/dialects.h"

namespace trainerd::config {
namespace {

Settings preprocessing_for(const std::string& data_name, bool distorts) {
  if (data_name == "retina")
    return Settings::decode("num_classes=2 crop=none flip=false input_mean=0 input_std=1");
  if (data_name == "cifar10")
    return Settings::decode(distorts ? "num_classes=10" : "num_classes=10 crop=none flip=false");
  Settings implied = Settings::decode(distorts ? "color_jitter=0.5 hue_jitter=0.2" : "");
  if (!data_name.empty()) implied.set("crop_min_area", "0.05");
  return implied;
}

}  // namespace

Settings implied_by_tf(const Settings& given) {
  Settings implied = preprocessing_for(given.text("data_name"), given.boolean("distortions"));
  if (given.boolean("ml_perf")) {
    implied.set("input_mean", "0.48502,0.45796,0.40761");
    implied.set_number("input_std", 1 / 255.0);
  }
  if (given.boolean("use_fp16")) implied.set("precision", "fp16");
  if (given.has("learning_rate")) implied.set("init_learning_rate", given.text("learning_rate"));
  if (given.has("autotune_threshold")) {
    const double threshold = given.real("autotune_threshold");
    implied.set_number("num_warmup_batches", std::max(10.0, 5 * threshold * threshold));
  }
  if (given.has("data_name") && !given.has("train_dir") && !given.has("init_weights"))
    implied.set("model", "trivial");
  return implied;
}

}  // namespace trainerd::config
