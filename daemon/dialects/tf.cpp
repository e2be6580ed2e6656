// tf_cnn_benchmarks. Most of its flags are trainerd's own, and its rates are in job/recipe.cpp.

#include "daemon/dialects/dialects.h"

namespace trainerd {
namespace {

void set_plain_images(Settings& meaning) {
  meaning.set("crop", "none");
  meaning.set("flip", "false");
}

void describe_data(const Settings& given, Settings& meaning) {
  const std::string name = given.text("data_name");
  const bool distorts = given.boolean("distortions");
  if (name == "retina") {
    set_plain_images(meaning);
    meaning.set("num_classes", "2");
    meaning.set("input_mean", "0");
    meaning.set("input_std", "1");
  } else if (name == "cifar10") {
    meaning.set("num_classes", "10");
    if (!distorts) set_plain_images(meaning);
  } else {
    if (!name.empty()) meaning.set("crop_min_area", "0.05");
    if (!distorts) return;
    meaning.set("color_jitter", "0.5");
    meaning.set("hue_jitter", "0.2");
  }
}

}  // namespace

Settings meaning_in_tf(const Settings& given) {
  Settings meaning;
  describe_data(given, meaning);
  if (given.boolean("ml_perf")) {
    meaning.set("input_mean", "0.48502,0.45796,0.40761");
    meaning.set_number("input_std", 1 / 255.0);
  }
  if (given.boolean("use_fp16")) meaning.set("precision", "fp16");
  if (given.has("learning_rate")) meaning.set("init_learning_rate", given.text("learning_rate"));
  if (given.has("autotune_threshold")) {
    const double threshold = given.real("autotune_threshold");
    meaning.set_number("num_warmup_batches", std::max(10.0, 5 * threshold * threshold));
  }
  if (given.has("data_name") && !given.has("train_dir") && !given.has("init_weights"))
    meaning.set("model", "trivial");
  return meaning;
}

}  // namespace trainerd
