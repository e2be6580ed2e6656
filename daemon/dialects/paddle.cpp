// PaddlePaddle's paddle_trainer.

#include "base/checksum.h"
#include "base/encoding.h"
#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/dialects/dialects.h"
#include "daemon/dialects/paddle_config.h"
#include "daemon/dialects/paddle_pass.h"

namespace trainerd {
namespace {

constexpr Index kTestWaitSeconds = 60;

Path pass_in_save_dir(const Settings& given, Index pass, const char* flag) {
  if (!given.has("save_dir")) throw BadInput("--{} needs --save_dir", flag);
  return pass_folder(given.text("save_dir"), pass);
}

// Paddle sums the gradient over all trainers' batches, where trainerd takes the mean.
void describe_learning(const Settings& given, const PaddleConfig& config, Settings& meaning) {
  const Index trainers = given.boolean("local") ? 1 : given.integer("num_gradient_servers");
  const auto batch = static_cast<double>(config.batch_size * trainers);
  meaning.set("batch_size",
              std::to_string(ceil_div(config.batch_size, given.integer("trainer_count"))));
  meaning.set_number("global_batch_size", batch);
  meaning.set("optimizer", "momentum");
  meaning.set("nesterov", "false");
  meaning.set_number("momentum", config.momentum);
  meaning.set_number("init_learning_rate", config.learning_rate * batch);
  meaning.set_number("weight_decay", config.l2_rate / batch);
  meaning.set("crop", "none");
  meaning.set("flip", "false");
}

void describe_training(const Settings& given, Settings& meaning) {
  const Index first = given.integer("start_pass");
  meaning.set("num_epochs", given.text("num_passes"));
  meaning.set("train_dir", given.text("save_dir"));
  if (given.integer("test_period") > 0)
    meaning.set("eval_during_training_every_n_steps", given.text("test_period"));
  if (given.integer("saving_period_by_batches") > 0)
    meaning.set("save_model_steps", given.text("saving_period_by_batches"));
  if (!given.has("init_model_path") && first == 0) return;

  // That is a new run, with a folder and a sample order of its own.
  const Path start = given.has("init_model_path")
                         ? Path(given.text("init_model_path"))
                         : pass_in_save_dir(given, first - 1, "start_pass");
  meaning.set("init_weights", start.string());
  meaning.set("seed", std::to_string(1 + first));
  if (!given.has("save_dir")) return;
  const std::string digest = given.has("init_model_path")
                                 ? short_digest(start.native()).substr(0, 8).insert(0, 1, '-')
                                 : "";
  meaning.set("train_dir", fmt::format("{}/from-{}{}", given.text("save_dir"),
                                       start.filename().string(), digest));
  log_info(
      fmt::format("the train folder of this run is {}", given.over(meaning).text("train_dir")));
}

std::vector<std::string> models_to_test(const Settings& given) {
  if (given.has("init_model_path")) return {given.text("init_model_path")};
  std::vector<std::string> folders;
  if (given.has("model_list")) {
    for (const std::string& line :
         split(read_typed_text(given.text("model_list"), 64 << 10, "--model_list"), '\n')) {
      if (!trim(line).empty()) folders.push_back(absolute_path(trim(line)));
    }
  } else if (const Index first = given.integer("test_pass"); first >= 0) {
    constexpr Index kMostPasses = 1000;
    for (Index pass = first; pass < std::min(given.integer("num_passes"), first + kMostPasses);
         ++pass) {
      folders.push_back(pass_in_save_dir(given, pass, "test_pass"));
    }
  }
  if (!folders.empty()) return folders;
  throw BadInput(
      "--job=test needs --init_model_path, a --model_list, or a --test_pass below --num_passes");
}

// The trainers serve each other, so each takes the place of a pserver.
void describe_cluster(const Settings& given, Settings& meaning) {
  const std::vector<std::string> servers = split(given.text("pservers"), ',');
  std::map<std::string, Index> taken;
  std::vector<std::string> addresses;
  for (Index trainer = 0; trainer < given.integer("num_gradient_servers"); ++trainer) {
    const std::string host(trim(servers[trainer % servers.size()]));
    addresses.push_back(fmt::format("{}:{}", host, given.integer("port") + taken[host]++));
  }
  meaning.set("job_name", "worker");
  meaning.set("task_index", given.text("trainer_id"));
  meaning.set("worker_hosts", join(addresses, ","));
  meaning.set("interface", given.text("nics"));
}

}  // namespace

Settings meaning_in_paddle(const Settings& given) {
  if (given.has("model")) throw BadInput("--config names the network, so leave out --model");
  const PaddleConfig config = PaddleConfig::read(given.text("config"), given.text("config_args"));
  Settings meaning;
  meaning.set("dialect", "paddle");
  meaning.set("model", "small_vgg");
  meaning.set("data_dir", config.data.string());
  meaning.set("image_channels", std::to_string(config.channels));
  meaning.set("num_classes", std::to_string(config.classes));
  meaning.set("seed", "1");
  meaning.set("dot_period", "1");
  meaning.set("saving_period", "1");
  meaning.set("display_every", given.text("log_period"));
  meaning.set("loss_type_to_report", "base_loss");
  if (given.has("use_gpu")) meaning.set("device", given.boolean("use_gpu") ? "gpu" : "cpu");
  if (given.integer("trainer_count") > 1) meaning.set("local_workers", given.text("trainer_count"));
  describe_learning(given, config, meaning);
  if (given.text("job") == "test") {
    meaning.set("eval", "true");
    meaning.set("eval_weights", join(models_to_test(given), "\n"));
    if (given.integer("test_wait") > 0) meaning.set_number("eval_interval_secs", kTestWaitSeconds);
  } else {
    describe_training(given, meaning);
    if (!given.boolean("local")) describe_cluster(given, meaning);
  }

  const Settings taken = given.over(meaning).only([](const Flag& flag) {
    return is_among(flag.name, {"model", "data_dir", "global_batch_size", "init_learning_rate",
                                "momentum", "weight_decay"});
  });
  log_info(fmt::format("took {} as {}", given.text("config"), join(taken.as_words(), " ")));
  return meaning;
}

}  // namespace trainerd
