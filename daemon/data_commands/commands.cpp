#include "daemon/data_commands/commands.h"

#include <omp.h>

#include "base/text.h"
#include "comm/agree.h"
#include "daemon/job/command_line.h"
#include "daemon/job/design.h"
#include "daemon/job/opening.h"
#include "daemon/launch/machine.h"
#include "daemon/launch/signals.h"
#include "daemon/report/console.h"
#include "models/zoo.h"

namespace trainerd {
namespace {

constexpr const char* kOverview = R"(Usage: trainerd data COMMAND [FLAGS]

  fetch   Download mnist, fashion-mnist or cifar10
  pack    Write any data that trainerd reads as shuffled WebDataset shards
  check   Count the samples and classes, list every bad record, and draw a sheet of samples
  bench   Time the loader alone

Each has --help. Example:
  trainerd data check --data_dir ~/photos
)";

std::optional<Usage> usage_of(std::string_view command) {
  if (command == "fetch") {
    return Usage{"trainerd data fetch mnist|fashion-mnist|cifar10",
                 "Downloads a data set into --data_dir, by default a folder of its name. It checks "
                 "each file, and goes on where it was interrupted.",
                 "Example:\n  trainerd data fetch cifar10 --data_dir ~/data/cifar10",
                 [](const Flag& flag) {
                   return is_among(flag.name, {"data_dir", "mirror"});
                 }};
  }
  if (command == "pack") {
    return Usage{
        "trainerd data pack", "Writes a data set as shuffled WebDataset shards.",
        "Example:\n  trainerd data pack --data_dir photos --output_dir shards --shorter_side 256",
        [](const Flag& flag) {
          return is_among(flag.name,
                          {"data_dir", "output_dir", "shorter_side", "shard_size_mb", "seed",
                           "num_classes", "validation_fraction", "max_bad_records", "read_ahead_mb",
                           "read_timeout_secs", "num_intra_threads"});
        }};
  }
  if (command == "check") {
    return Usage{
        "trainerd data check",
        "Decodes every image, and draws some as training would see them. It takes a run's "
        "flags, and exits 2 if a record is bad.",
        "Example:\n  trainerd data check --data_dir photos --mixup 0.2 --sheet samples.png",
        [](const Flag& flag) { return is_for_training(flag) || is_among(flag.name, {"sheet"}); }};
  }
  if (command != "bench") return std::nullopt;
  return Usage{
      "trainerd data bench",
      "Reads, decodes and augments as a run with these flags would, and does no more.",
      "Example:\n  trainerd data bench --data_dir /nfs/imagenet --model resnet50 --num_batches 500",
      is_for_training};
}

std::string take_word(std::vector<std::string>& words) {
  if (words.empty() || words[0].starts_with('-')) return "";
  std::string word = words[0];
  words.erase(words.begin());
  return word;
}

Command parse(const std::string& name, const std::string& subject, std::vector<std::string> words) {
  if (name.empty() && !words.empty() && is_among(words[0], {"--help", "-help", "-h"}))
    return {{}, kOverview};
  const std::optional<Usage> usage = usage_of(name);
  if (!usage) {
    throw BadInput("`trainerd data` takes fetch, pack, check or bench{}",
                   name.empty() ? "" : fmt::format(", not '{}'", name));
  }
  if (name != "fetch" && !subject.empty()) words.insert(words.begin(), "--data_dir=" + subject);
  Command command = parse_command_line(words, *usage);
  if (!command.answer.empty() || name == "fetch") return command;
  if (!command.given.has("data_dir")) throw BadInput("`trainerd data {}` needs --data_dir", name);
  if (name == "pack" && !command.given.has("output_dir")) {
    throw BadInput("`trainerd data pack` needs --output_dir");
  }
  if (command.given.has("model")) design_in(command.given);
  return command;
}

}  // namespace

OpenedData::OpenedData(const Settings& given, Exchange& exchange) {
  DataOptions options = InputOptions::from(given).data;
  options.use = DataOptions::Use::inspection;
  data = open_together(options, exchange);
  const Design entry = given.has("model") ? design_in(given) : zoo_entry("resnet50");
  settings = given.over(choices_for(data, given, entry.input.h, entry.smallest_side));
  input = InputOptions::from(settings);
  shape = loaded_shape(data, settings, entry.smallest_side);
  batch_size = given.has("batch_size") ? given.integer("batch_size") : entry.batch_size;
}

std::vector<Usage> data_usages() {
  std::vector<Usage> usages;
  for (const char* name : {"fetch", "pack", "check", "bench"}) {
    if (const std::optional<Usage> usage = usage_of(name)) usages.push_back(*usage);
  }
  return usages;
}

ExitStatus run_data_command(const Launcher& launcher, Exchange& exchange,
                            std::vector<std::string> words) {
  const std::string name = take_word(words);
  const std::string subject = take_word(words);
  Command command;
  together(exchange, [&] { command = parse(name, subject, words); });
  if (!command.answer.empty()) {
    if (exchange.is_chief()) print_now(command.answer);
    return ExitStatus::done;
  }
  const Settings& given = command.given;
  // The other ranks help with the index, and then have nothing to wait for.
  if (name == "fetch") {
    release_stop_signals();
    if (exchange.is_chief()) fetch_data(subject, given);
    return ExitStatus::done;
  }
  const OpenedData opened(given, exchange);
  const int threads =
      Machine::survey(launcher, exchange, static_cast<int>(given.integer("num_intra_threads")))
          .threads;
  omp_set_num_threads(threads);
  if (name != "pack") release_stop_signals();
  if (name == "bench") {
    bench_data(opened, exchange, threads);
  } else if (exchange.is_chief()) {
    name == "pack" ? pack_data(opened) : check_data(opened);
  }
  return ExitStatus::done;
}

}  // namespace trainerd
