// mnist_with_summaries.py, the example of Kubeflow's TFJob.

#include "daemon/dialects/summaries.h"

#include "base/checksum.h"
#include "base/error.h"
#include "base/file.h"
#include "base/host.h"
#include "daemon/dialects/dialects.h"

namespace trainerd {

Settings meaning_in_summaries(const Settings& given) {
  if (given.has("model") && given.text("model") != "mlp") {
    throw BadInput(
        "--log_dir, --max_steps, --dropout and --fake_data are mnist_with_summaries' flags, and "
        "train the mlp. "
        "For another --model, use --train_dir, --num_batches and --dropout_rate");
  }
  const Path home = Path(environment("TEST_TMPDIR").value_or("/tmp")) / "tensorflow/mnist";
  Settings meaning = meaning_in_tf(given);
  meaning.set("dialect", "summaries");
  meaning.set("log_dir", (home / "logs/mnist_with_summaries").string());
  meaning.set("max_steps", "1000");
  meaning.set("batch_size", "100");
  meaning.set("data_dir", (home / "input_data").string());
  meaning.set("model", "mlp");
  meaning.set("optimizer", "adam");
  meaning.set("weight_decay", "0");
  meaning.set("init_learning_rate", given.text("learning_rate"));
  meaning.set_number("dropout_rate", 1 - given.real("dropout"));
  meaning.set_number("eval_during_training_every_n_steps", summaries::kUpdatesPerTest);
  meaning.set("eval_during_training_at_specified_steps", "0");
  meaning.set("keep_best", "false");

  const Settings open = given.over(meaning);
  meaning.set("global_batch_size", open.text("batch_size"));
  meaning.set("num_batches", std::to_string(summaries::updates_in(open.integer("max_steps"))));
  // The original clears its folder, so its users expect other flags to start another run there.
  const Settings run = given.over(meaning).only([](const Flag& flag) {
    return flag.scope <= Flag::Scope::length || flag.name == std::string_view("data_dir");
  });
  meaning.set("train_dir", fmt::format("{}/run-{}", open.text("log_dir"),
                                       short_digest(run.encode()).substr(0, 8)));
  return meaning;
}

}  // namespace trainerd
