// Translates the flags of mnist_with_summaries.py, the example of Kubeflow's TFJob.

#include "base/checksum.h"
#include "base/error.h"
#include "base/file.h"
#include "base/host.h"
#include "daemon/config/command_config.h"
#include "daemon/config/dialects/dialects.h"

namespace trainerd::config {

Settings implied_by_summaries(const Settings& given) {
  if (given.has("model") && given.text("model") != "mlp") {
    throw BadInput(
        "--log_dir, --max_steps, --dropout and --fake_data are mnist_with_summaries' flags, and "
        "train the mlp. For another --model, use --train_dir, --num_batches and --dropout_rate");
  }
  const Path home = Path(environment("TEST_TMPDIR").value_or("/tmp")) / "tensorflow/mnist";
  const Settings constants = Settings::decode(
      "dialect=summaries model=mlp max_steps=1000 batch_size=100 optimizer=adam weight_decay=0 "
      "eval_during_training_at_specified_steps=0 keep_best=false");
  Settings implied = constants.over(implied_by_tf(given));
  implied.set("log_dir", (home / "logs/mnist_with_summaries").string());
  implied.set("data_dir", (home / "input_data").string());
  implied.set("init_learning_rate", given.text("learning_rate"));
  implied.set_number("dropout_rate", 1 - given.real("dropout"));
  implied.set_number("eval_during_training_every_n_steps", summaries::kUpdatesPerTest);

  const Settings merged = given.over(implied);
  implied.set("global_batch_size", merged.text("batch_size"));
  implied.set("num_batches", std::to_string(summaries::updates_in(merged.integer("max_steps"))));
  // The script clears its log folder, so its users expect changed flags to start a new run there.
  const Settings run = given.over(implied).only([](const Flag& flag) {
    return flag.scope <= Flag::Scope::length || Syntax{kLayoutFlags}.lists(flag);
  });
  implied.set("train_dir", fmt::format("{}/run-{}", merged.text("log_dir"),
                                       short_digest(run.encode()).substr(0, 8)));
  return implied;
}

}  // namespace trainerd::config
