#include "daemon/config/dialects/foreign_flags.h"

#include <array>
#include <vector>

#include "daemon/config/flag_types.h"

namespace trainerd::config {
namespace {

using namespace flag_types;

constexpr Flag::Type kInteger = integer(-4e18, 4e18);
constexpr Flag::Type kPasses = integer(0, 99'999);

constexpr Flag foreign(const char* name, Flag::Type type, const char* fallback = "",
                       const char* help = "") {
  return {name, Scope::foreign, type, fallback, help};
}
// Such a flag survives the translation, because the tool's log format depends on it.
constexpr Flag kept(const char* name, Flag::Type type) {
  return {name, Scope::operation, type, "", ""};
}

constexpr auto kTf = std::to_array<Flag>({
    {"data_name", Scope::result, choice("imagenet,cifar10,retina,flowers"), "", ""},
    {"resnet_base_lr", Scope::result, kAmount, "", ""},
    foreign("autotune_threshold", integer(0, 1000)),
    foreign("distortions", kBoolean),
    foreign("ml_perf", kBoolean),
    foreign("undefok", kText),
    foreign("use_fp16", kBoolean),
});

constexpr auto kPaddle = std::to_array<Flag>({
    kept("config", kPath),
    kept("dot_period", kCount),
    kept("save_dir", kPath),
    kept("save_only_one", kBoolean),
    kept("saving_period", integer(1, 4e9)),
    kept("start_pass", kPasses),
    kept("load_missing_parameter_strategy", choice("fail,rand,zero")),
    foreign("config_args", kText),
    foreign("init_model_path", kPath),
    foreign("job", choice("train,test"), "train"),
    foreign("local", kBoolean, "true"),
    foreign("log_period", integer(1, 4e9), "100"),
    foreign("model_list", kPath),
    foreign("nics", kText),
    foreign("num_gradient_servers", integer(1, 1024), "1"),
    foreign("num_passes", integer(1, 100'000), "100"),
    foreign("port", integer(1, 64'000), "20134"),
    foreign("pservers", kText, "127.0.0.1"),
    foreign("saving_period_by_batches", kCount),
    foreign("test_pass", integer(-1, 99'999), "-1"),
    foreign("test_period", kCount),
    foreign("test_wait", kCount),
    foreign("trainer_count", integer(1, 1024), "1"),
    foreign("trainer_id", kProcesses, "0"),
    foreign("use_gpu", kBoolean),
});

constexpr auto kSummaries = std::to_array<Flag>({
    kept("log_dir", kPath),
    kept("max_steps", integer(2, 4e9)),
    {"fake_data", Scope::result, kBoolean, "", ""},
    foreign("dropout", real(0.01, 1), "0.9"),
    foreign("learning_rate", kAmount, "0.001"),
});

constexpr auto kTranslation = std::to_array<Flag>({
    kept("dialect", choice("paddle,summaries")),
    {"eval_weights", Scope::action, kList, "", ""},
    // It names the flags that the user did not write, so that no process gives notices about them.
    {"implied_flags", Scope::launch, kText, "", ""},
});

constexpr auto kSpellings = std::to_array<Spelling>({
    {"learning_rate", "init_learning_rate"},
    {"use_fp16", "precision"},
    {"dropout", "dropout_rate"},
    {"max_steps", "num_batches"},
    {"init_model_path", "init_weights"},
    {"job", "eval"},
    {"log_period", "display_every"},
    {"nics", "interface"},
    {"num_passes", "num_epochs"},
    {"saving_period_by_batches", "save_model_steps"},
    {"test_period", "eval_during_training_every_n_steps"},
    {"trainer_count", "local_workers"},
    {"trainer_id", "task_index"},
    {"use_gpu", "device"},
});

constexpr const char* kNoGraph =
    "there is no TensorFlow graph. See --trace_file and `trainerd export`";
constexpr const char* kDelayed = "trainerd does not delay updates";
constexpr const char* kWholeSet = "a validation counts each sample exactly once";
constexpr const char* kNoTfCheckpoint =
    "TensorFlow's checkpoints cannot be read. See --init_weights";

constexpr auto kRefused = std::to_array<Flag>({
    foreign("backbone_model_path", kText, "", kNoTfCheckpoint),
    foreign("benchmark_log_dir", kText, "", "the figures go to metrics.jsonl in --train_dir"),
    foreign("datasets_repeat_cached_sample", kBoolean, "false",
            "it would train on one image. Without --data_dir no data is read"),
    foreign("forward_only", kBoolean, "false",
            "a benchmark always trains. --eval times the forward pass"),
    foreign("fp16_vars", kBoolean, "false", "the weights always stay in fp32"),
    foreign("gpu_id", kCount, "0", "CUDA_VISIBLE_DEVICES chooses the GPUs"),
    foreign("graph_file", kText, "", kNoGraph),
    foreign("input_preprocessor", kText, "default", "the augmentation has flags of its own"),
    foreign("num_eval_batches", kCount, "", kWholeSet),
    foreign("num_eval_epochs", kEpochs, "1", kWholeSet),
    foreign("partitioned_graph_file_prefix", kText, "", kNoGraph),
    foreign("pretrain_dir", kText, "", kNoTfCheckpoint),
    foreign("resize_method", kText, "bilinear", "--interpolation chooses the filter"),
    foreign("staged_vars", kBoolean, "false", kDelayed),
    foreign("tfprof_file", kText, "", kNoGraph),
    foreign("variable_consistency", choice("strong,relaxed"), "strong", kDelayed),
});

// Within each type, the groups are: the input pipeline, the graph compiler and its kernels, the
// exchange of gradients, and the rest.
std::vector<Flag> make_idle_flags() {
  std::vector<Flag> flags;
  const auto add = [&](Flag::Type type, std::initializer_list<const char*> names) {
    for (const char* name : names) flags.push_back(foreign(name, type));
  };
  add(kBoolean,
      {"cache_data", "datasets_sloppy_parallel_interleave", "datasets_use_caching",
       "datasets_use_prefetch", "distort_color_in_yiq", "fuse_decode_and_crop", "use_datasets"});
  add(kBoolean, {"batchnorm_persistent", "compute_lr_on_cpu", "enable_layout_optimizer",
                 "enable_optimizations", "fp16_enable_auto_loss_scale", "freeze_when_forward_only",
                 "mkl", "single_l2_loss_op", "use_resource_vars", "use_tf_layers",
                 "winograd_nonfused", "xla", "xla_compile"});
  add(kBoolean, {"compact_gradient_transfer", "hierarchical_copy", "sparse_to_dense_grads",
                 "sync_on_finish", "use_nccl", "use_python32_barrier"});
  add(kBoolean, {"allow_growth", "collect_eval_results_async", "force_gpu_compatible",
                 "ml_perf_compliance_logging", "timestamped_allocator", "use_chrome_trace_format",
                 "use_numa_affinity", "use_unified_memory"});
  add(kInteger, {"batch_group_size", "datasets_num_private_threads",
                 "datasets_parallel_interleave_cycle_length",
                 "datasets_parallel_interleave_prefetch", "datasets_prefetch_buffer_size",
                 "eval_batch_size", "multi_device_iterator_max_buffer_size"});
  add(kInteger, {"fp16_inc_loss_scale_every_n", "gpu_kt_max_bytes", "gpu_kt_max_interval",
                 "gpu_kt_max_pending", "kmp_blocktime", "kmp_settings", "num_inter_threads",
                 "per_gpu_thread_count", "trt_max_workspace_size_bytes"});
  add(kInteger, {"agg_small_grads_max_bytes", "agg_small_grads_max_group", "allreduce_merge_scope",
                 "gradient_repacking"});
  add(kInteger, {"save_summaries_steps", "summary_verbosity"});
  add(kAmount, {"display_perf_ewma", "fp16_loss_scale", "gpu_memory_frac_for_testing"});
  add(kText, {"all_reduce_spec", "benchmark_test_id", "controller_host", "debugger", "gpu_indices",
              "gpu_thread_mode", "horovod_device", "kmp_affinity", "network_topology",
              "result_storage", "rewriter_config", "server_protocol", "trt_mode"});
  add(choice("cpu,gpu"), {"local_parameter_device"});
  // The remaining flags are Paddle's.
  add(kBoolean, {"start_pserver", "test_all_data_in_one_period"});
  add(kInteger, {"ports_num", "ports_num_for_sparse", "show_parameter_stats_period"});
  add(choice("tcp,rdma"), {"rdma_tcp"});
  return flags;
}

}  // namespace

std::span<const Spelling> foreign_spellings() { return kSpellings; }
std::span<const Flag> tf_flags() { return kTf; }
std::span<const Flag> paddle_flags() { return kPaddle; }
std::span<const Flag> summaries_flags() { return kSummaries; }
std::span<const Flag> refused_flags() { return kRefused; }
std::span<const Flag> translation_flags() { return kTranslation; }

std::span<const Flag> idle_flags() {
  static const std::vector<Flag> flags = make_idle_flags();
  return flags;
}

}  // namespace trainerd::config
