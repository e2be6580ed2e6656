#include "daemon/job/flags.h"
#include "daemon/dialects/foreign_flags.h"
#include "daemon/job/flag_types.h"

#include <array>
#include <vector>

namespace trainerd {
namespace {

using namespace flag_types;

constexpr auto kJob = std::to_array<Flag>({
    {"model", Scope::result, kText, "", "A name from `trainerd models`, or a model file"},
    {"data_dir", Scope::free, kPath, "",
     "The data. Training without it is a benchmark on synthetic data"},
    {"train_dir", Scope::operation, kPath, "",
     "Where results and checkpoints go. A run resumes from it"},
    {"num_epochs", Scope::length, kEpochs, "",
     "The length of the whole run, resumed parts included"},
    {"num_batches", Scope::length, integer(1, 4e9), "", "The same length in steps"},
    {"num_warmup_batches", Scope::length, kCount, "",
     "Untimed steps on top, on synthetic data only"},
    {"batch_size", Scope::result, integer(0, 1 << 24), "",
     "Samples in a slice, which is what one worker computes at a time"},
    {"global_batch_size", Scope::result, integer(0, 1 << 30), "",
     "Samples in a step. By default the batch size times the workers at the first start"},
    {"seed", Scope::result, integer(0, 0x1p63), "1234",
     "Seeds the weights, the sample order, augmentation and dropout", "tf_random_seed"},
    {"deterministic", Scope::result, kBoolean, "false",
     "With one global batch size, give the same bits for any number of workers and threads"},
    {"image_size", Scope::result, integer(1, 4096), "", "Resize images to this side"},
    {"image_channels", Scope::result, choice("1,3"), "",
     "By default 3, or 1 for small grey images"},
    {"num_classes", Scope::result, integer(1, 1 << 20), "", "By default the labels say"},
    {"init_weights", Scope::result, kPath, "",
     "Start from a safetensors file, a train folder, or a name like hf:timm/resnet18.a1_in1k"},
    {"checkpoint", Scope::result, choice("latest,best"), "",
     "Which weights a train folder gives. By default the latest"},
    {"freeze", Scope::result, kText, "",
     "Learn only after this layer. `body` leaves just the head"},
    {"disable_dropout", Scope::result, kBoolean, "false", "Leave out the model's dropout layers"},
    {"dropout_rate", Scope::result, real(0, 0.99), "", "The share that each of them drops"},
    {"allow_changes", Scope::action, kBoolean, "false",
     "Resume although the data or a setting that affects the result has changed"},
});

// A model file, once it is read. So it travels with a job, and is saved with it.
constexpr auto kModelFile = std::to_array<Flag>({
    {"model_text", Scope::result, kText, "", ""},
    {"model_origin", Scope::operation, kText, "", ""},
});

constexpr auto kValidation = std::to_array<Flag>({
    {"eval", Scope::action, kBoolean, "false",
     "Only validate the newest checkpoint, or --init_weights"},
    {"eval_interval_secs", Scope::action, kCount, "", "Do that again this often, until stopped"},
    {"eval_dir", Scope::action, kPath, "", "Where TensorBoard events of that go"},
    {"eval_during_training_every_n_steps", Scope::length, kCount, "",
     "Validate this often, and after each epoch"},
    {"eval_during_training_at_specified_steps", Scope::length, kText, "",
     "Or at these steps, such as 100,500"},
    {"eval_during_training_every_n_epochs", Scope::length, kEpochs, "",
     "Validate only this often, and at the end"},
    {"eval_during_training_at_specified_epochs", Scope::length, kText, "",
     "Or only at these epochs"},
    {"keep_best", Scope::operation, kBoolean, "true",
     "Keep the weights with the best top-1 as best.safetensors"},
    {"early_stopping_patience", Scope::length, kCount, "",
     "End after this many validations with no better top-1"},
    {"stop_at_top_1_accuracy", Scope::length, kFraction, "", "End once a validation reaches this"},
});

constexpr auto kData = std::to_array<Flag>({
    {"validation_fraction", Scope::result, real(0, 0.9), "0",
     "Validate on this share of each class of the training data"},
    {"class_weights", Scope::result, choice("none,balanced"), "none",
     "balanced makes all classes count the same, and prints the balanced accuracy"},
    {"max_bad_records", Scope::free, kCount, "",
     "Stop past this many. By default 10, or 0.1% of the data if that is more"},
    {"decode", Scope::result, choice("cpu,gpu"), "cpu", "gpu decodes JPEGs with nvJPEG"},
    {"input_mean", Scope::result, kText, "",
     "With --input_std, a model sees (pixel / 255 - mean) / std. One number, or R,G,B"},
    {"input_std", Scope::result, kText, "",
     "By default both suit the model, or its pretrained weights"},
    {"mirror", Scope::operation, kText, "", "The URL of another folder to download data from"},
    {"read_ahead_mb", Scope::operation, integer(1, 1 << 20), "256",
     "The most that a worker reads before it is needed, in MiB"},
    {"read_timeout_secs", Scope::operation, real(0.1, 1e7), "600",
     "Save and fail when a file does not answer for this long. Keep it below "
     "--exchange_timeout_secs"},
    {"cache_dir", Scope::operation, kPath, "", "Keep a copy of what is read here, on a local disk"},
    {"cache_size_gb", Scope::operation, real(0, 1e6), "50",
     "The most that this copy takes, in GiB"},
});

constexpr auto kAugmentation = std::to_array<Flag>({
    {"crop", Scope::result, choice("none,pad,random_resized"), "", "By default it suits the data"},
    {"crop_min_area", Scope::result, real(0.001, 1), "0.08",
     "The least share of an image that random_resized takes"},
    {"crop_padding", Scope::result, integer(0, 4096), "4", "The pixels that pad adds on each side"},
    {"flip", Scope::result, kBoolean, "", "Mirror half the images. On by default for photographs"},
    {"color_jitter", Scope::result, kFraction, "0",
     "Vary brightness, contrast and saturation by up to this share"},
    {"hue_jitter", Scope::result, real(0, 0.5), "0",
     "Turn the hue by up to this share of a circle"},
    {"random_erasing", Scope::result, kFraction, "0", "The chance that a box is filled with noise"},
    {"mixup", Scope::result, real(0, 4), "0", "Blend pairs of images, with this alpha"},
    {"cutmix", Scope::result, real(0, 4), "0",
     "Swap boxes between pairs of images, with this alpha"},
    {"label_smoothing", Scope::result, kFraction, "0",
     "The share of a target that all classes get"},
    {"eval_crop_fraction", Scope::result, real(0.05, 1), "",
     "The middle share that validation takes: 0.875 for photographs with random_resized, or 1"},
});

constexpr auto kOptimizer = std::to_array<Flag>({
    {"optimizer", Scope::recipe, choice("sgd,momentum,rmsprop,adam,adamw,lars"), "",
     "By default the recipe's"},
    {"weight_decay", Scope::result, kAmount, "", "The L2 coefficient. Batch norms do not decay"},
    {"momentum", Scope::result, kFraction, "0.9", "For the momentum optimizer and LARS"},
    {"nesterov", Scope::recipe, kBoolean, "true", "Whether that is Nesterov's momentum"},
    {"rmsprop_decay", Scope::result, kFraction, "0.9", "The memory of RMSProp's mean square"},
    {"rmsprop_momentum", Scope::result, kFraction, "0.9", "RMSProp's momentum"},
    {"rmsprop_epsilon", Scope::result, kAmount, "1", "Added under RMSProp's square root"},
    {"adam_beta1", Scope::result, kFraction, "0.9", "The memory of Adam's mean"},
    {"adam_beta2", Scope::result, kFraction, "0.999", "The memory of Adam's mean square"},
    {"adam_epsilon", Scope::result, kAmount, "1e-08", "Added to Adam's square root"},
    {"lars_trust", Scope::result, real(1e-9, 1e3), "0.001", "LARS's trust coefficient"},
    {"gradient_clip", Scope::result, kAmount, "", "Keep each element of the gradient within this"},
    {"gradient_clip_norm", Scope::result, kAmount, "",
     "Scale the whole gradient down to this norm"},
    {"ema_decay", Scope::result, real(0, 0.999999), "",
     "Validate and save a moving average of the weights, with this memory"},
});

constexpr auto kRate = std::to_array<Flag>({
    {"init_learning_rate", Scope::recipe, kAmount, "",
     "Any flag of this group replaces the recipe's decay"},
    {"num_learning_rate_warmup_epochs", Scope::recipe, kEpochs, "0", "A linear ramp from 0"},
    {"num_epochs_per_decay", Scope::recipe, kEpochs, "0", "Multiply the rate this often"},
    {"learning_rate_decay_factor", Scope::recipe, kFraction, "0", "By this factor"},
    {"cosine_decay", Scope::recipe, kBoolean, "false",
     "Follow half a cosine to the end of the run"},
    {"minimum_learning_rate", Scope::recipe, kAmount, "0", "Where either decay stops"},
    {"piecewise_learning_rate_schedule", Scope::recipe, kText, "",
     "RATE;EPOCH;RATE;...;EPOCH;RATE"},
});

constexpr auto kOutput = std::to_array<Flag>({
    {"display_every", Scope::operation, integer(1, 4e9), "10", "Steps between lines and metrics"},
    {"print_training_accuracy", Scope::operation, kBoolean, "false",
     "Add top-1 and top-5 to step lines"},
    {"loss_type_to_report", Scope::operation, choice("total_loss,base_loss"), "total_loss",
     "With or without the weight decay's term"},
    {"save_model_secs", Scope::free, kCount, "",
     "Seconds between checkpoints: 300 unless steps are given, and 0 for none"},
    {"save_model_steps", Scope::free, kCount, "", "Steps between checkpoints"},
    {"max_ckpts_to_keep", Scope::free, kCount, "5", "0 keeps all"},
    {"trace_file", Scope::operation, kPath, "", "Write a Chrome trace of the first 20 steps"},
});

constexpr auto kMachine = std::to_array<Flag>({
    {"device", Scope::operation, choice("auto,cpu,gpu"), "auto",
     "auto takes the CPU only on a machine with no NVIDIA device"},
    {"precision", Scope::free, choice("auto,fp32,bf16,fp16"), "auto",
     "auto is the fastest that all the job's GPUs have, and fp32 on the CPU"},
    {"gpu_exchange", Scope::operation, choice("auto,nccl,host"), "auto",
     "How GPUs sum their gradients. auto is NCCL, unless ranks share a card"},
    {"cuda_graphs", Scope::operation, kBoolean, "true", "Record each step once, and replay it"},
    {"check_gpu", Scope::action, kBoolean, "false",
     "Only compare the GPU's kernels with the reference"},
    {"data_format", Scope::operation, choice("NCHW,NHWC"), "NCHW",
     "Changes nothing: each back end picks its own layout"},
    {"num_intra_threads", Scope::operation, integer(0, 1024), "0",
     "Threads in each worker. 0 takes OMP_NUM_THREADS, or else the worker's share of the cores"},
    {"overlap_exchange", Scope::operation, kBoolean, "true",
     "Send gradients during the backward pass"},
    {"wire_precision", Scope::result, choice("fp32,bf16"), "fp32",
     "Of gradients on their way between workers. They are added in fp32"},
    {"exchange_factors", Scope::result, kBoolean, "true",
     "Send a dense layer's inputs and output gradients, where that costs less than its gradient"},
    {"exchange_timeout_secs", Scope::operation, real(0.1, 1e7), "1800",
     "Fail after waiting this long for a worker that is alive, or for a job to have enough"},
});

constexpr auto kFailures = std::to_array<Flag>({
    {"peer_timeout_secs", Scope::operation, real(0.2, 1e6), "",
     "A process with no heartbeat for this long is lost: 5, or 30 where that ends the job"},
    {"min_workers", Scope::operation, integer(1, 1 << 20), "1",
     "With fewer, save and wait for more"},
    {"max_restarts", Scope::operation, kCount, "10",
     "How often a process that trainerd started is started again"},
    {"compare_weights_secs", Scope::operation, real(0, 1e7), "60",
     "How often workers compare their weights, besides before each checkpoint. 0 is only then"},
});

constexpr auto kExchange = std::to_array<Flag>({
    {"variable_update", Scope::operation,
     choice("parameter_server,replicated,independent,distributed_replicated,"
            "distributed_all_reduce,collective_all_reduce,horovod"),
     "", "By default all-reduce, unless the job has a ps or no MPI"},
    {"cross_replica_sync", Scope::operation, kBoolean, "true",
     "Off, servers apply each worker's gradient as it comes"},
    {"max_staleness", Scope::operation, integer(0, 64), "2",
     "Then the most steps that a worker is ahead of the slowest"},
    {"interface", Scope::operation, kText, "", "The network interfaces to use, such as eth0,ib0"},
    {"port_range", Scope::operation, kText, "", "The ports to listen on, such as 6000-6100"},
    {"encrypt_tensors", Scope::operation, kBoolean, "true",
     "Off, only the headers of trainerd's own messages are encrypted"},
});

constexpr auto kLaunch = std::to_array<Flag>({
    {"local_workers", Scope::launch, integer(1, 1024), "", "Start this many workers on each host"},
    {"num_gpus", Scope::launch, kProcesses, "", "The same: a worker for each of this many GPUs"},
    {"num_ps", Scope::launch, kProcesses, "0", "Parameter servers. Under mpirun, the last ranks"},
    {"hosts", Scope::launch, kText, "", "Hosts to reach by SSH, such as a,b or a:4,b:2"},
    {"hostfile", Scope::launch, kPath, "", "The same in a file, with lines like `a slots=4`"},
    {"ssh_command", Scope::launch, kText, "", "In place of ssh. It gets a host and a command"},
    {"daemon_port", Scope::launch, integer(1, 65'535), "",
     "The port of `trainerd serve`. With it, hosts are reached without SSH"},
    {"env", Scope::launch, kList, "", "NAME or NAME=VALUE, for the job. It may be repeated"},
    {"job_name", Scope::launch, choice("ps,worker,controller"), "",
     "The role of a process started by hand"},
    {"task_index", Scope::launch, integer(0, 1 << 16), "0", "Its place in its role's list"},
    {"worker_hosts", Scope::launch, kText, "", "All workers, as HOST:PORT,..."},
    {"ps_hosts", Scope::launch, kText, "", "All parameter servers, likewise"},
});

constexpr auto kCommands = std::to_array<Flag>({
    {"top", Scope::command, integer(1, 1 << 20), "3", "How many classes to give for each image"},
    {"format", Scope::command, choice("table,csv,json"), "table", "json is an object a line"},
    {"class_names", Scope::command, kPath, "",
     "A file with a name a line, for weights that have none"},
    {"names", Scope::command, kBoolean, "false", "Print only the names"},
    {"output", Scope::command, kPath, "", "The file to write"},
    {"max_images", Scope::command, kCount, "10000",
     "The most validation images to classify. 0 gives only the curves"},
    {"output_dir", Scope::command, kPath, "", "An empty or new folder for the shards"},
    {"shorter_side", Scope::command, integer(1, 65'500), "",
     "Shrink larger images to this, as JPEGs"},
    {"shard_size_mb", Scope::command, integer(1, 1 << 20), "256", "The size of a shard, in MiB"},
    {"sheet", Scope::command, kPath, "trainerd-samples.png", "Where the sheet of samples goes"},
    {"on_demand", Scope::command, kBoolean, "false", "Exit once there is no job and no client"},
    {"force", Scope::command, kBoolean, "false", "Kill its processes, with no new checkpoint"},
    {"add", Scope::command, kText, "", "Hosts to add, such as c,d:2"},
    {"remove", Scope::command, kText, "", "Hosts to take out"},
    {"json", Scope::command, kBoolean, "false", "Print JSON"},
    {"follow", Scope::command, kBoolean, "false",
     "Or -f. Go on until the job ends, and exit as it does", "f"},
    {"name", Scope::command, kText, "", "By default trainerd-MODEL"},
    {"nodes", Scope::command, integer(1, 1 << 16), "1", "How many nodes"},
    {"time", Scope::command, kText, "4:00:00", "The time limit of each go"},
    {"partition", Scope::command, kText, "", "SLURM's partition"},
    {"account", Scope::command, kText, "", "SLURM's account"},
    {"sbatch", Scope::command, kList, "", "Another #SBATCH option. It may be repeated"},
    {"preamble", Scope::command, kList, "",
     "A shell line that comes first, such as `module load cuda`"},
    {"workers", Scope::command, integer(1, 1024), "1", "How many worker pods"},
    {"image", Scope::command, kText, "", "A container image that has trainerd"},
    {"kind", Scope::command, choice("job,tfjob"), "job", "Indexed Jobs, or Kubeflow's TFJob"},
    {"namespace", Scope::command, kText, "", "By default kubectl's"},
    {"volume_claim", Scope::command, kText, "", "A claim that exists. By default one is made"},
    {"volume_size_gb", Scope::command, integer(1, 1 << 20), "200", "The size of that one, in GiB"},
    {"mount_path", Scope::command, kPath, "", "By default the top folder of --train_dir"},
});

}  // namespace

std::span<const FlagGroup> flag_groups() {
  static const std::vector<FlagGroup> groups{
      {"This command", kCommands},
      {"The job", kJob},
      {"Data", kData},
      {"Augmentation", kAugmentation},
      {"The optimizer", kOptimizer},
      {"The learning rate", kRate},
      {"Validation", kValidation},
      {"Output", kOutput},
      {"The machine", kMachine},
      {"The exchange", kExchange},
      {"Failures", kFailures},
      {"Launching", kLaunch},
      {"", kModelFile},
      {"", tf_flags()},
      {"", idle_flags()},
      {"", refused_flags()},
      {"", paddle_flags()},
      {"", summaries_flags()},
      {"", translation_flags()},
  };
  return groups;
}

const Flag* find_flag(std::string_view name) {
  for (const FlagGroup& group : flag_groups()) {
    for (const Flag& flag : group.flags) {
      if (name == flag.name || (flag.alias != nullptr && name == flag.alias)) return &flag;
    }
  }
  return nullptr;
}

}  // namespace trainerd
