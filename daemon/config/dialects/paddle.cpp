// Translates the flags of PaddlePaddle's paddle_trainer.

#include "base/checksum.h"
#include "base/encoding.h"
#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/config/dialects/dialects.h"
#include "daemon/config/dialects/paddle_config.h"
#include "models/io/paddle_pass.h"

namespace trainerd::config {
namespace {

constexpr Index kTestWaitSeconds = 60;
constexpr Index kMaxTestPasses = 1000;

Path pass_in_save_dir(const Settings& given, Index pass, const char* flag) {
  if (!given.has("save_dir")) throw BadInput("--{} needs --save_dir", flag);
  return pass_folder(given.text("save_dir"), pass);
}

void add_training(const Settings& given, Settings& implied) {
  const Index first = given.integer("start_pass");
  implied.set("num_epochs", given.text("num_passes"));
  implied.set("train_dir", given.text("save_dir"));
  if (given.integer("test_period") > 0)
    implied.set("eval_during_training_every_n_steps", given.text("test_period"));
  if (given.integer("saving_period_by_batches") > 0)
    implied.set("save_model_steps", given.text("saving_period_by_batches"));
  if (!given.has("init_model_path") && first == 0) return;

  // Starting from given weights makes a new run, with its own folder and sample order.
  const Path start = given.has("init_model_path")
                         ? Path(given.text("init_model_path"))
                         : pass_in_save_dir(given, first - 1, "start_pass");
  implied.set("init_weights", start.string());
  implied.set("seed", std::to_string(1 + first));
  if (!given.has("save_dir")) return;
  std::string folder = fmt::format("{}/from-{}", given.text("save_dir"), start.filename().string());
  if (given.has("init_model_path")) folder += "-" + short_digest(start.native()).substr(0, 8);
  implied.set("train_dir", folder);
  log_info(
      fmt::format("the train folder of this run is {}", given.over(implied).text("train_dir")));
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
    const Index end = std::min(given.integer("num_passes"), first + kMaxTestPasses);
    for (Index pass = first; pass < end; ++pass)
      folders.push_back(pass_in_save_dir(given, pass, "test_pass"));
  }
  if (!folders.empty()) return folders;
  throw BadInput(
      "--job=test needs --init_model_path, a --model_list, or a --test_pass below --num_passes");
}

// Each worker hosts a shard of the parameter server, so it takes over a pserver's address.
void add_cluster(const Settings& given, Settings& implied) {
  const std::vector<std::string> servers = split(given.text("pservers"), ',');
  std::map<std::string, Index> taken;
  std::vector<std::string> addresses;
  for (Index trainer = 0; trainer < given.integer("num_gradient_servers"); ++trainer) {
    const std::string host(trim(servers[trainer % servers.size()]));
    addresses.push_back(fmt::format("{}:{}", host, given.integer("port") + taken[host]++));
  }
  implied.set("job_name", "worker");
  implied.set("task_index", given.text("trainer_id"));
  implied.set("worker_hosts", join(addresses, ","));
  implied.set("interface", given.text("nics"));
}

}  // namespace

Settings implied_by_paddle(const Settings& given) {
  if (given.has("model")) throw BadInput("--config names the network, so leave out --model");
  const PaddleConfig config = PaddleConfig::read(given.text("config"), given.text("config_args"));
  Settings implied = Settings::decode(
      "dialect=paddle model=small_vgg optimizer=momentum nesterov=false crop=none flip=false "
      "seed=1 dot_period=1 saving_period=1 loss_type_to_report=base_loss");
  if (!given.has("train_data")) implied.set("data_dir", config.data.string());
  implied.set("image_channels", std::to_string(config.channels));
  implied.set("num_classes", std::to_string(config.classes));
  implied.set("display_every", given.text("log_period"));
  if (given.has("use_gpu")) implied.set("device", given.boolean("use_gpu") ? "gpu" : "cpu");
  if (given.integer("trainer_count") > 1) implied.set("local_workers", given.text("trainer_count"));
  // Paddle sums the gradient over all trainers' batches, where trainerd takes the mean.
  const Index trainers = given.boolean("local") ? 1 : given.integer("num_gradient_servers");
  const auto batch = static_cast<double>(config.batch_size * trainers);
  implied.set("batch_size",
              std::to_string(ceil_div(config.batch_size, given.integer("trainer_count"))));
  implied.set_number("global_batch_size", batch);
  implied.set_number("momentum", config.momentum);
  implied.set_number("init_learning_rate", config.learning_rate * batch);
  implied.set_number("weight_decay", config.l2_rate / batch);
  if (given.text("job") == "test") {
    implied.set("eval", "true");
    implied.set("eval_weights", join(models_to_test(given), "\n"));
    if (given.integer("test_wait") > 0) implied.set_number("eval_interval_secs", kTestWaitSeconds);
  } else {
    add_training(given, implied);
    if (!given.boolean("local")) add_cluster(given, implied);
  }

  const Settings taken = given.over(implied).only([](const Flag& flag) {
    return is_among(flag.name, {"model", "data_dir", "train_data", "global_batch_size",
                                "init_learning_rate", "momentum", "weight_decay"});
  });
  log_info(fmt::format("took {} as {}", given.text("config"), join(taken.as_words(), " ")));
  return implied;
}

}  // namespace trainerd::config
