// This is the table of flags. To add a flag, give it a row here and one in docs/flags.md, and read
// it into a typed field, such as one of RunConfig's.

#include "daemon/config/flags.h"

#include <array>
#include <climits>

#include "base/text.h"
#include "daemon/config/dialects/foreign_flags.h"
#include "daemon/config/flag_types.h"

namespace trainerd::config {
namespace {

using namespace flag_types;

constexpr auto kJob = std::to_array<Flag>({
    {"model", Scope::result, kText, "",
     "A name from `trainerd models`, an ONNX file or a model file. By default, a pretrained "
     "DINOv2"},
    {"recipe", Scope::action, kText, "", "Start from a shipped recipe, such as mnist or fine-tune"},
    {"flagfile", Scope::action, kPath, "", "Read more flags from this file, one on each line"},
    {"data_dir", Scope::free, kPath, "",
     "The data set. Without it, the run is a benchmark on synthetic data"},
    {"train_dir", Scope::operation, kPath, "",
     "The folder for checkpoints and results. A run resumes from it"},
    {"num_epochs", Scope::length, kEpochs, "",
     "The total number of epochs, including those before a resume"},
    {"num_batches", Scope::length, integer(1, 4e9), "",
     "The total number of steps, in place of epochs"},
    {"num_warmup_batches", Scope::length, kCount, "", "Untimed steps before a benchmark"},
    {"batch_size", Scope::result, integer(0, 1 << 24), "",
     "The micro-batch: the samples in one forward pass of one worker"},
    {"global_batch_size", Scope::result, integer(0, 1 << 30), "",
     "The samples in one optimizer step. By default, --batch_size times the number of workers"},
    {"seed", Scope::result, integer(0, 0x1p63), "1234",
     "Seeds the weights, the sample order, augmentation and dropout", "tf_random_seed"},
    {"deterministic", Scope::result, kBoolean, "false",
     "Give bit-identical results for any number of workers and threads"},
    {"image_size", Scope::result, size_up_to(4096), "",
     "The size of the model's input: the side of a square, or HxW such as 32x128"},
    {"image_channels", Scope::result, choice("1,3"), "",
     "The model's input channels. By default 3, or 1 for small grey images"},
    {"num_classes", Scope::result, integer(1, 1 << 20), "", "By default, taken from the labels"},
    {"init_weights", Scope::result, kPath, "",
     "Start from a weights file, a folder, or a name like hf:timm/resnet18.a1_in1k"},
    {"weights_key", Scope::result, kText, "",
     "Which state dict to take from a PyTorch file that has several, such as model_ema"},
    {"model_args", Scope::result, kText, "",
     "Variations of a zoo model, such as norm_eps=1e-12,global_pool=avg. Weights bring their own"},
    {"checkpoint", Scope::result, choice("latest,best"), "",
     "Which weights to take from a train folder. By default, the latest"},
    {"freeze", Scope::result, kText, "",
     "Freeze the network from its input through this layer. `body` trains only the head"},
    {"fit_head", Scope::result, kBoolean, "",
     "Fit only a linear head, to the frozen backbone's cached features. On if no model is named"},
    {"fine_tune", Scope::length, kBoolean, "",
     "Go on from the fitted head to train the whole network, and keep whichever is better"},
    {"feature_cache_gb", Scope::operation, real(0, 1e4), "2",
     "The size limit of frozen layers' cached outputs, in GiB"},
    {"disable_dropout", Scope::result, kBoolean, "false", "Remove the model's dropout layers"},
    {"dropout_rate", Scope::result, real(0, 0.99), "", "The p of every dropout layer"},
    {"drop_path_rate", Scope::result, real(0, 0.99), "",
     "Stochastic depth: how often a sample skips the last residual block"},
    {"allow_changes", Scope::action, kBoolean, "false",
     "Resume even if the data or a setting that affects the result has changed"},
});

// These hold the contents of a model file, so that it travels with a job and is saved with a run.
constexpr auto kModelFile = std::to_array<Flag>({
    {"model_text", Scope::result, kText, "", ""},
    {"model_origin", Scope::operation, kText, "", ""},
});

constexpr auto kValidation = std::to_array<Flag>({
    {"eval", Scope::action, kBoolean, "false",
     "Only validate --init_weights, or else the newest checkpoint"},
    {"eval_interval_secs", Scope::action, kCount, "", "Repeat --eval this often, until stopped"},
    {"eval_dir", Scope::action, kPath, "", "The folder for the TensorBoard events of --eval"},
    {"eval_during_training_every_n_steps", Scope::length, kCount, "",
     "Validate this often, as well as after each epoch"},
    {"eval_during_training_at_specified_steps", Scope::length, kText, "",
     "Also validate at these steps, such as 100,500"},
    {"eval_during_training_every_n_epochs", Scope::length, kEpochs, "",
     "Validate this often, instead of after each epoch"},
    {"eval_during_training_at_specified_epochs", Scope::length, kText, "",
     "Validate at these epochs, instead of after each"},
    {"folds", Scope::result, integer(2, 100), "",
     "Cross-validate on this many folds of the training split"},
    {"fold", Scope::result, integer(1, 100), "",
     "Validate on only this one of the --folds, and train on the others"},
    {"keep_best", Scope::operation, kBoolean, "true",
     "Save the weights with the best validation score as best.safetensors"},
    {"early_stopping_patience", Scope::length, kCount, "",
     "End the run after this many validations without a better score"},
    {"stop_at_top_1_accuracy", Scope::length, kFraction, "",
     "End the run once a validation reaches this top-1"},
});

// A checkpoint's fingerprint of the data catches a change in the reading, so these may move freely.
constexpr auto kLayout = std::to_array<Flag>({
    {"train_data", Scope::free, kPath, "",
     "The folder, table or shard to train on. Nothing else is searched for"},
    {"validation_data", Scope::free, kPath, "", "The folder, table or shard to validate on"},
    {"image_root", Scope::free, kPath, "", "The folder where a table's paths start"},
    {"label_from", Scope::free, kText, "",
     "folder, table, or a regular expression whose group takes the label from the file name"},
    {"path_column", Scope::free, kText, "", "The table's column of image paths, by name or number"},
    {"label_column", Scope::free, kText, "",
     "The table's column of labels, by name or number. Commas separate several"},
    {"split_column", Scope::free, kText, "",
     "The table's column of splits, by name or number, or none"},
    {"group_column", Scope::free, kText, "",
     "The table's column of patients, sites or other groups, which no split may divide"},
    {"class_names", Scope::free, kPath, "",
     "A file with one class name on each line, in the order of the model's outputs"},
    {"task", Scope::free, choice("classification,multilabel,regression"), "",
     "Whether the labels are classes, tags or measurements"},
});

constexpr auto kData = std::to_array<Flag>({
    {"validation_fraction", Scope::result, real(0, 0.9), "0",
     "Hold out this fraction of each class for validation"},
    {"class_weights", Scope::result, choice("none,balanced"), "none",
     "balanced weights the loss so that all classes count equally"},
    {"max_bad_records", Scope::free, kCount, "",
     "Stop after this many unreadable samples. By default 10, or 0.1% of the data if that is more"},
    {"decode", Scope::result, choice("cpu,gpu"), "cpu", "gpu decodes JPEGs with nvJPEG"},
    {"background", Scope::result, kText, "",
     "The colour behind transparent pixels: white, black or R,G,B. By default alpha is dropped"},
    {"pixel_range", Scope::result, kText, "",
     "The values of 16-bit images that become black and white, such as 0,4095"},
    {"input_mean", Scope::result, kText, "",
     "The mean of torchvision's Normalize, as one number or R,G,B. It needs --input_std"},
    {"input_std", Scope::result, kText, "",
     "The std of Normalize. By default, both suit the model or its pretrained weights"},
    {"mirror", Scope::operation, kText, "", "Download a public data set from this URL instead"},
    {"read_ahead_mb", Scope::operation, integer(1, 1 << 20), "256",
     "The MiB of data that each worker may prefetch"},
    {"read_timeout_secs", Scope::operation, real(0.1, 1e7), "600",
     "Save and fail if a read takes this long. Keep it below --exchange_timeout_secs"},
    {"cache_dir", Scope::operation, kPath, "", "A local folder that caches data from a slow disk"},
    {"cache_size_gb", Scope::operation, real(0, 1e6), "50",
     "The size limit of --cache_dir, in GiB"},
});

constexpr auto kAugmentation = std::to_array<Flag>({
    {"crop", Scope::result, choice("none,pad,random_resized,squash,letterbox"), "",
     "How images fit the input. squash and letterbox keep all of each. By default it suits the "
     "data"},
    {"crop_min_area", Scope::result, real(0.001, 1), "0.08",
     "The lower scale of --crop=random_resized"},
    {"crop_padding", Scope::result, integer(0, 4096), "4", "The padding of --crop=pad, in pixels"},
    {"flip", Scope::result, kBoolean, "", "RandomHorizontalFlip. On for photographs"},
    {"auto_augment", Scope::result, choice("none,rand_augment,trivial_augment"), "",
     "timm's RandAugment, or torchvision's TrivialAugmentWide"},
    {"rand_augment_magnitude", Scope::result, real(0, 10), "",
     "The strength of RandAugment's ops. By default, 9"},
    {"rand_augment_ops", Scope::result, integer(1, 16), "",
     "How many ops RandAugment draws for each image. By default, 2"},
    {"color_jitter", Scope::result, kFraction, "0",
     "ColorJitter's brightness, contrast and saturation"},
    {"hue_jitter", Scope::result, real(0, 0.5), "0", "ColorJitter's hue"},
    {"random_erasing", Scope::result, kFraction, "0", "The p of RandomErasing, with noise"},
    {"mixup", Scope::result, real(0, 4), "0", "The alpha of MixUp. 0 turns it off"},
    {"cutmix", Scope::result, real(0, 4), "0", "The alpha of CutMix. 0 turns it off"},
    {"label_smoothing", Scope::result, kFraction, "0", "As in PyTorch's CrossEntropyLoss"},
    {"eval_crop_fraction", Scope::result, real(0.05, 1), "",
     "The centre crop for validation. By default 0.875 for photographs with random_resized, else "
     "1"},
    {"eval_crop_mode", Scope::result, choice("center,center_floor,squash,letterbox"), "",
     "How validation fits images to the input. By default as --crop keeps them whole, or else "
     "center"},
    {"interpolation", Scope::result, choice("fast,bilinear,bicubic"), "",
     "The filter of every resize. Except with fast, validation has exactly Pillow's pixels"},
});

constexpr auto kOptimizer = std::to_array<Flag>({
    {"optimizer", Scope::recipe, choice("sgd,momentum,rmsprop,adam,adamw,lars"), "",
     "By default, the one in the model's recipe"},
    {"weight_decay", Scope::result, kAmount, "", "Norms, tokens and positions do not decay"},
    {"decay_vectors", Scope::result, kBoolean, "",
     "Apply the weight decay to biases and other 1-D tensors too. On, unless a recipe says not"},
    {"layer_decay", Scope::result, real(0.01, 1), "",
     "Give each block this fraction of the next block's learning rate. 1 turns it off"},
    {"momentum", Scope::result, kFraction, "0.9", "The momentum of SGD and of LARS"},
    {"nesterov", Scope::recipe, kBoolean, "true",
     "Use Nesterov momentum with --optimizer=momentum"},
    {"rmsprop_decay", Scope::result, kFraction, "0.9", "RMSProp's alpha"},
    {"rmsprop_momentum", Scope::result, kFraction, "0.9", "RMSProp's momentum"},
    {"rmsprop_epsilon", Scope::result, kAmount, "1", "RMSProp's eps, inside the square root"},
    {"adam_beta1", Scope::result, kFraction, "0.9", "The first of Adam's betas"},
    {"adam_beta2", Scope::result, kFraction, "0.999", "The second of Adam's betas"},
    {"adam_epsilon", Scope::result, kAmount, "1e-08", "Adam's eps"},
    {"lars_trust", Scope::result, real(1e-9, 1e3), "0.001", "LARS's trust coefficient"},
    {"gradient_clip", Scope::result, kAmount, "", "As in PyTorch's clip_grad_value_"},
    {"gradient_clip_norm", Scope::result, kAmount, "", "As in PyTorch's clip_grad_norm_"},
    {"ema_decay", Scope::result, real(0, 0.999999), "",
     "Validate and save an exponential moving average of the weights, with this decay"},
});

constexpr auto kRate = std::to_array<Flag>({
    {"init_learning_rate", Scope::recipe, kAmount, "",
     "The learning rate. Giving it turns off the warm-up and decay of the model's recipe"},
    {"num_learning_rate_warmup_epochs", Scope::recipe, kEpochs, "0",
     "Raise the learning rate linearly from 0 over this many epochs"},
    {"num_epochs_per_decay", Scope::recipe, kEpochs, "0", "StepLR's step_size, in epochs"},
    {"learning_rate_decay_factor", Scope::recipe, kFraction, "0", "StepLR's gamma"},
    {"cosine_decay", Scope::recipe, kBoolean, "false",
     "Decay the learning rate along a cosine to the end of the run"},
    {"minimum_learning_rate", Scope::recipe, kAmount, "0", "The floor of either decay"},
    {"piecewise_learning_rate_schedule", Scope::recipe, kText, "",
     "Rates with the epochs between them, such as '0.1;30;0.01;60;0.001'"},
});

constexpr auto kOutput = std::to_array<Flag>({
    {"display_every", Scope::operation, integer(1, 4e9), "10",
     "Print and log metrics every N steps"},
    {"print_training_accuracy", Scope::operation, kBoolean, "false",
     "Add top-1 and top-5 to each step's line"},
    {"loss_type_to_report", Scope::operation, choice("total_loss,base_loss"), "total_loss",
     "base_loss leaves out the weight decay's term, as PyTorch does"},
    {"save_model_secs", Scope::free, kCount, "",
     "Seconds between checkpoints: 300 unless --save_model_steps is given. 0 means never"},
    {"save_model_steps", Scope::free, kCount, "", "Steps between checkpoints"},
    {"max_ckpts_to_keep", Scope::free, kCount, "5", "Checkpoints to keep. 0 keeps all"},
    {"trace_file", Scope::operation, kPath, "", "Write a Chrome trace of the first 20 steps"},
    {"op_times_file", Scope::operation, kPath, "",
     "Write the time of each op on the GPU beside its roofline"},
});

constexpr auto kMachine = std::to_array<Flag>({
    {"device", Scope::operation, choice("auto,cpu,gpu"), "auto",
     "auto uses the CPU only on a machine with no NVIDIA device"},
    {"precision", Scope::free, choice("auto,fp32,tf32,bf16,fp16"), "auto",
     "auto is the fastest that all the job's GPUs have, and fp32 on the CPU"},
    {"gpu_exchange", Scope::operation, choice("auto,nccl,host"), "auto",
     "How GPUs all-reduce their gradients. auto is NCCL, unless ranks share a GPU"},
    {"cuda_graphs", Scope::operation, kBoolean, "true", "Capture the step as a CUDA graph"},
    {"gpu_candidates", Scope::operation, kBoolean, "true",
     "Try fused forms of the GPU's kernels, and use those that are right and faster"},
    {"check_gpu", Scope::action, kBoolean, "false",
     "Only compare the GPU's kernels with the reference kernels"},
    {"data_format", Scope::operation, choice("NCHW,NHWC"), "NCHW",
     "Has no effect, because each back end picks its own layout"},
    {"num_intra_threads", Scope::operation, integer(0, 1024), "0",
     "Threads in each worker. 0 uses OMP_NUM_THREADS, or else the worker's share of the cores"},
    {"overlap_exchange", Scope::operation, kBoolean, "true",
     "Send gradients during the backward pass"},
    {"wire_precision", Scope::result, choice("fp32,bf16"), "fp32",
     "The type in which gradients travel between workers. They are summed in fp32"},
    {"exchange_factors", Scope::result, kBoolean, "true",
     "Send a linear layer's inputs and output gradients, where that costs less than its gradient"},
    {"powersgd_rank", Scope::result, integer(0, 128), "0",
     "Send gradients as matrices of this rank, with error feedback. 0 sends them whole"},
    {"powersgd_start", Scope::result, kCount, "100",
     "Steps with whole gradients before --powersgd_rank applies"},
    {"exchange_timeout_secs", Scope::operation, real(0.1, 1e7), "1800",
     "Fail after waiting this long for a live worker, or for enough workers to join"},
});

constexpr auto kFailures = std::to_array<Flag>({
    {"peer_timeout_secs", Scope::operation, real(0.2, 1e6), "",
     "Give up on a process with no heartbeat for this long: 5, or 30 if that would end the job"},
    {"min_workers", Scope::operation, integer(1, 1 << 20), "1",
     "With fewer workers than this, save and wait for more"},
    {"max_restarts", Scope::operation, kCount, "10",
     "How many times trainerd restarts a process that it started"},
    {"compare_weights_secs", Scope::operation, real(0, 1e7), "60",
     "How often workers compare their weights. With 0, they do so only before each checkpoint"},
});

constexpr auto kExchange = std::to_array<Flag>({
    {"variable_update", Scope::operation,
     choice("parameter_server,replicated,independent,distributed_replicated,"
            "distributed_all_reduce,collective_all_reduce,horovod"),
     "", "How to exchange gradients. By default all-reduce, unless the job has a ps or no MPI"},
    {"cross_replica_sync", Scope::operation, kBoolean, "true",
     "Train synchronously. Otherwise parameter servers apply each gradient as it arrives"},
    {"max_staleness", Scope::operation, integer(0, 64), "2",
     "In asynchronous training, how many steps a worker may be ahead of the slowest"},
    {"interface", Scope::operation, kText, "", "The network interfaces to use, such as eth0,ib0"},
    {"port_range", Scope::operation, kText, "", "The ports to listen on, such as 6000-6100"},
    {"encrypt_tensors", Scope::operation, kBoolean, "true",
     "Encrypt the tensors in trainerd's own messages, and not only the headers"},
});

constexpr auto kLaunch = std::to_array<Flag>({
    {"local_workers", Scope::launch, integer(1, 1024), "", "Start this many workers on each host"},
    {"num_gpus", Scope::launch, kProcesses, "",
     "Use this many GPUs on each host, with a worker for each"},
    {"num_ps", Scope::launch, kProcesses, "0",
     "The number of parameter servers. Under mpirun, they are the last ranks"},
    {"hosts", Scope::launch, kText, "", "Hosts to reach by SSH, such as a,b or a:4,b:2"},
    {"hostfile", Scope::launch, kPath, "", "A file of hosts, with lines like `a slots=4`"},
    {"ssh_command", Scope::launch, kText, "", "Run this in place of ssh"},
    {"daemon_port", Scope::launch, integer(1, 65'535), "",
     "The port of `trainerd serve`. With it, hosts are reached without SSH"},
    {"env", Scope::launch, kList, "", "Pass NAME or NAME=VALUE to the job. Repeatable"},
    {"job_name", Scope::launch, choice("ps,worker,controller"), "",
     "The role of a process that you start by hand"},
    {"task_index", Scope::launch, integer(0, 1 << 16), "0",
     "Its index among the hosts of its role"},
    {"worker_hosts", Scope::launch, kText, "", "All workers, as HOST:PORT,..."},
    {"ps_hosts", Scope::launch, kText, "", "All parameter servers, as HOST:PORT,..."},
});

constexpr auto kCommands = std::to_array<Flag>({
    {"top", Scope::command, integer(1, 1 << 20), "3", "The number of classes for each image"},
    {"format", Scope::command, choice("table,csv,json,logits,labels,scores"), "",
     "By default table, or labels for a table of ids. labels and scores are CSV with a row for "
     "each image"},
    {"test_flips", Scope::command, kBoolean, "false",
     "Average the outputs for each image and its mirror image"},
    {"features", Scope::command, kBoolean, "false",
     "Give the ONNX graph a third output, with the features"},
    {"names", Scope::command, kBoolean, "false", "Print only the names"},
    {"tensors", Scope::command, kBoolean, "false", "Print each tensor's name and shape"},
    {"output", Scope::command, kPath, "", "The file to write"},
    {"max_images", Scope::command, kCount, "10000",
     "Look at no more than this many images of each split. 0 draws only the curves"},
    {"output_dir", Scope::command, kPath, "", "An empty or new folder for the shards"},
    {"shorter_side", Scope::command, integer(1, 65'500), "",
     "Shrink larger images to this shorter side, and save them as JPEGs"},
    {"shard_size_mb", Scope::command, integer(1, 1 << 20), "256", "The size of a shard, in MiB"},
    {"sheet", Scope::command, kPath, "trainerd-samples.png",
     "The PNG file for the sheet of samples"},
    {"on_demand", Scope::command, kBoolean, "false", "Exit when there is no job and no client"},
    {"force", Scope::command, kBoolean, "false", "Kill the job, with no new checkpoint"},
    {"add", Scope::command, kText, "", "Hosts to add, such as c,d:2"},
    {"remove", Scope::command, kText, "", "Hosts to remove"},
    {"json", Scope::command, kBoolean, "false", "Print JSON"},
    {"follow", Scope::command, kBoolean, "false",
     "Follow the job to its end, and exit with its status. -f is short for it", "f"},
    {"name", Scope::command, kText, "", "The job's name. By default, trainerd-MODEL"},
    {"nodes", Scope::command, integer(1, 1 << 16), "1", "The number of nodes"},
    {"time", Scope::command, kText, "4:00:00", "The time limit. The job requeues itself there"},
    {"partition", Scope::command, kText, "", "SLURM's partition"},
    {"account", Scope::command, kText, "", "SLURM's account"},
    {"sbatch", Scope::command, kList, "", "Another #SBATCH option. Repeatable"},
    {"preamble", Scope::command, kList, "", "A shell line to run first, like `module load cuda`"},
    {"workers", Scope::command, integer(1, 1024), "1", "The number of worker pods"},
    {"image", Scope::command, kText, "", "A container image that has trainerd"},
    {"kind", Scope::command, choice("job,tfjob"), "job", "Indexed Jobs, or Kubeflow's TFJob"},
    {"namespace", Scope::command, kText, "", "By default, kubectl's current namespace"},
    {"volume_claim", Scope::command, kText, "", "An existing volume claim. By default, a new one"},
    {"volume_size_gb", Scope::command, integer(1, 1 << 20), "200", "A new claim's size, in GiB"},
    {"mount_path", Scope::command, kPath, "",
     "Where to mount the volume. By default, the top folder of --train_dir"},
    {"run_as_user", Scope::command, integer(0, INT_MAX), "",
     "The pods' user id. By default yours, or 1000 if you are root"},
});

}  // namespace

bool Flag::is_common() const {
  return is_among(name, {"model", "recipe", "data_dir", "train_dir", "num_epochs", "batch_size",
                         "global_batch_size", "init_weights", "optimizer", "init_learning_rate",
                         "eval", "device", "num_gpus", "hosts", "task", "fine_tune", "folds"});
}

std::span<const FlagGroup> flag_groups() {
  static const std::vector<FlagGroup> groups{
      {"Other commands", kCommands},
      {"The job", kJob},
      {"The data's layout", kLayout},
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

}  // namespace trainerd::config
