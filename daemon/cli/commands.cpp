#include "daemon/cli/commands.h"

#include "base/console.h"
#include "base/text.h"
#include "daemon/cluster/schedulers.h"
#include "daemon/node/serve.h"
#include "daemon/store/public_datasets.h"

namespace trainerd::cli {
namespace {

using Ranks = Command::Ranks;

// Training types its settings in stages, and the internal commands have none.
struct Untyped {
  static config::CommandLine from(const config::CommandLine& line) { return line; }
};

// Makes the handler that reads a Config and passes it to `run`. If `run` takes the Process too, it
// returns the exit status.
template <class Config, class Function>
Command::Handler with(Function run, config::Syntax syntax = Config::kSyntax) {
  return {syntax, [run](const config::CommandLine& line) -> Command::Action {
            return [run, config = Config::from(line)]([[maybe_unused]] const Process& process) {
              if constexpr (std::is_invocable_v<Function, decltype(config), Process>) {
                return run(config, process);
              } else {
                run(config);
                return ExitStatus::done;
              }
            };
          }};
}

void fetch_data(const config::FetchConfig& config) {
  const Path folder = store::fetch_dataset(config.dataset, config.data_dir, config.mirror);
  print_now(fmt::format("{} is in {}\n", config.dataset, folder.string()));
}

}  // namespace

const std::vector<Command>& commands() {
  static const std::vector<Command> table{
      {"", "", "Train an image model, on one machine or many",
       "With no --model, it fits a head to a pretrained backbone. Without --data_dir the run is a "
       "benchmark on synthetic data. The same command resumes a "
       "run from its train folder. The command lines of tf_cnn_benchmarks, paddle_trainer and "
       "mnist_with_summaries work too. `trainerd help` lists the other commands.",
       "--data_dir photos --train_dir runs/photos",
       with<Untyped>(train_command, config::kTrainingSyntax), Ranks::together, true},
      {"data fetch", "mnist|fashion-mnist|cifar10", "Download a public data set",
       "It goes into --data_dir, by default a folder of its name. An interrupted download resumes.",
       "cifar10 --data_dir ~/data/cifar10", with<config::FetchConfig>(fetch_data)},
      {"data check", "[DATA_DIR]", "Say how the data is read, and look for faults in every image",
       "It counts the classes, lists bad records, duplicates and blank images, and draws a sheet "
       "of samples as a run with these flags would see them. It exits with status 2 if a record is "
       "bad, or if a run would refuse the data.",
       "photos --mixup 0.2 --sheet samples.png", with<config::CheckConfig>(check_data),
       Ranks::together, true},
      {"data pack", "[DATA_DIR]", "Write a data set as shuffled WebDataset shards", "",
       "photos --output_dir shards --shorter_side 256", with<config::PackConfig>(pack_data),
       Ranks::together, true},
      {"data bench", "[DATA_DIR]", "Time the data loader alone",
       "It reads, decodes and augments as a run with these flags would.",
       "/nfs/imagenet --model resnet50 --num_batches 500", with<config::BenchConfig>(bench_data),
       Ranks::together, true},
      {"models", "[MODEL...]", "List the built-in models, with their size and cost",
       "Name models or model files to list only those.", "resnet50 my_net.pbtxt --batch_size 128",
       with<config::ModelsConfig>(list_models)},
      {"predict", "WEIGHTS IMAGES...", "Predict the classes, tags or values of images",
       "WEIGHTS is a train folder, a safetensors file or an hf: name. IMAGES are files, folders or "
       "a table of ids.",
       "runs/pets new_photos --checkpoint best --format csv", with<config::PredictConfig>(predict)},
      {"embed", "WEIGHTS IMAGES...", "Write the features of images as .npy or .safetensors",
       "The operands are those of predict. A text file beside the output names the image of each "
       "row.",
       "hf:facebook/dinov2-small photos --output features.npy", with<config::EmbedConfig>(embed)},
      {"export", "WEIGHTS [OUTPUT]", "Write trained weights as .onnx or .safetensors",
       "The file includes the class names and the preprocessing.",
       "runs/pets pets.onnx --checkpoint best", with<config::ExportConfig>(export_model)},
      {"report", "TRAIN_DIR...", "Draw one run or several as an HTML page",
       "It prints the runs in the order of their scores. The page goes to report.html by default, "
       "and the likely faults in the data go to a CSV beside it.",
       "runs/a runs/b --output comparison.html", with<config::ReportConfig>(write_report)},
      {"doctor", "", "Check whether this host, or --hosts, can run a job",
       "It takes a run's flags, and exits with status 1 if that run could not start.",
       "--hosts a,b --model resnet50 --data_dir /nfs/imagenet --train_dir /nfs/run",
       with<config::DoctorConfig>(run_doctor), Ranks::each},
      {"submit", "", "Queue a job on this host or on --hosts, and print its id", "",
       "--hosts a,b --model resnet50 --data_dir /nfs/imagenet --train_dir /nfs/run",
       with<config::SubmitConfig>(submit), Ranks::each, true},
      {"status", "[JOB]", "List the jobs that run on this host or were submitted from it", "",
       "--json", with<config::JobCommandConfig>(show_status, config::JobCommandConfig::kStatus),
       Ranks::each},
      {"logs", "[JOB]", "Print a job's output and logs from all its hosts",
       "The default is the newest job.", "-f 3fa2c91b",
       with<config::JobCommandConfig>(show_logs, config::JobCommandConfig::kLogs), Ranks::each},
      {"stop", "[JOB]", "Make a job save a checkpoint, and wait for it to end", "", "3fa2c91b",
       with<config::JobCommandConfig>(stop_job, config::JobCommandConfig::kStop), Ranks::each},
      {"resize", "[JOB]", "Add hosts to a running job, or remove some",
       "The result of the job stays the same.", "3fa2c91b --add c,d --remove a",
       with<config::JobCommandConfig>(resize, config::JobCommandConfig::kResize), Ranks::each},
      {"serve", "", "Run the daemon that queues, starts and watches your jobs on this host", "",
       "--daemon_port 7070", with<config::ServeConfig>(node::serve_node), Ranks::each, true},
      {"slurm", "", "Print a SLURM batch script for a job",
       "The script saves before its time limit, requeues itself and resumes.",
       "--nodes 2 --time 8:00:00 --model resnet50 --data_dir D --train_dir R | sbatch",
       with<config::SlurmConfig>(
           [](const auto& config) { print_result(cluster::slurm_script(config)); }),
       Ranks::each},
      {"k8s", "", "Print the Kubernetes manifests for a job", "",
       "--workers 4 --image NAME --model resnet50 --data_dir /data/in --train_dir /data/run",
       with<config::KubernetesConfig>(
           [](const auto& config) { print_result(cluster::kubernetes_manifests(config)); }),
       Ranks::each},
      {"help", "[COMMAND]", "List the commands, or describe one", "", "data pack",
       with<config::HelpConfig>(show_help)},
      // The build runs the first of these, and clients run the other two on a host through SSH.
      {"manual", "", "", "", "", with<Untyped>(show_manual, {})},
      {"examine", "", "", "", "", with<Untyped>(answer_doctor, {})},
      {"relay", "", "", "", "", with<config::ServeConfig>(node::relay_to_daemon), Ranks::each},
  };
  return table;
}

const Command& command_named(const std::string& name) {
  std::vector<std::string> names{"data"};
  for (const Command& command : commands()) {
    if (command.name == name) return command;
    if (!command.name.empty() && !command.summary.empty()) names.push_back(command.name);
  }
  if (name == "data") throw BadInput("`trainerd data` needs one of fetch, check, pack or bench");
  const std::string guess = close_match(name, names);
  throw BadInput("unknown command '{}'. {} `trainerd help` lists the commands", printable(name),
                 guess.empty() ? "To train, give only flags."
                               : fmt::format("Did you mean `trainerd {}`?", guess));
}

void print_result(std::string_view text) {
  print_now(text);
  if (std::ferror(stdout) == 0) return;
  if (errno == EPIPE) throw OutputClosed();
  throw Failure("cannot write to standard output: {}", system_error_text());
}

}  // namespace trainerd::cli
