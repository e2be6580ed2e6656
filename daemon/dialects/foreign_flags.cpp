#include "daemon/dialects/foreign_flags.h"

#include <array>
#include <vector>

#include "daemon/job/flag_types.h"

namespace trainerd {
namespace {

using namespace flag_types;

constexpr Flag::Type kInteger = integer(-4e18, 4e18);
constexpr Flag::Type kPasses = integer(0, 99'999);

constexpr Flag foreign(const char* name, Flag::Type type, const char* fallback = "",
                       const char* help = "") {
  return {name, Scope::foreign, type, fallback, help};
}
// One that stays, for the dialect's own output.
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
    foreign("resize_method", kText, "bilinear", "images are always resized bilinearly"),
    foreign("staged_vars", kBoolean, "false", kDelayed),
    foreign("tfprof_file", kText, "", kNoGraph),
    foreign("variable_consistency", choice("strong,relaxed"), "strong", kDelayed),
});

std::vector<Flag> make_idle_flags() {
  std::vector<Flag> flags;
  const auto add = [&](Flag::Type type, std::initializer_list<const char*> names) {
    for (const char* name : names) flags.push_back(foreign(name, type));
  };
  add(kBoolean, {"allow_growth",
                 "batchnorm_persistent",
                 "collect_eval_results_async",
                 "compact_gradient_transfer",
                 "compute_lr_on_cpu",
                 "datasets_sloppy_parallel_interleave",
                 "datasets_use_caching",
                 "datasets_use_prefetch",
                 "distort_color_in_yiq",
                 "enable_layout_optimizer",
                 "enable_optimizations",
                 "force_gpu_compatible",
                 "fp16_enable_auto_loss_scale",
                 "freeze_when_forward_only",
                 "fuse_decode_and_crop",
                 "hierarchical_copy",
                 "mkl",
                 "ml_perf_compliance_logging",
                 "single_l2_loss_op",
                 "sparse_to_dense_grads",
                 "sync_on_finish",
                 "timestamped_allocator",
                 "use_chrome_trace_format",
                 "use_datasets",
                 "use_nccl",
                 "use_numa_affinity",
                 "use_python32_barrier",
                 "use_resource_vars",
                 "use_tf_layers",
                 "use_unified_memory",
                 "winograd_nonfused",
                 "xla",
                 "xla_compile",
                 "cache_data"});
  add(kInteger, {"agg_small_grads_max_bytes",
                 "agg_small_grads_max_group",
                 "allreduce_merge_scope",
                 "batch_group_size",
                 "datasets_num_private_threads",
                 "datasets_parallel_interleave_cycle_length",
                 "datasets_parallel_interleave_prefetch",
                 "datasets_prefetch_buffer_size",
                 "eval_batch_size",
                 "fp16_inc_loss_scale_every_n",
                 "gpu_kt_max_bytes",
                 "gpu_kt_max_interval",
                 "gpu_kt_max_pending",
                 "gradient_repacking",
                 "kmp_blocktime",
                 "kmp_settings",
                 "multi_device_iterator_max_buffer_size",
                 "num_inter_threads",
                 "per_gpu_thread_count",
                 "save_summaries_steps",
                 "summary_verbosity",
                 "trt_max_workspace_size_bytes"});
  add(kAmount, {"display_perf_ewma", "fp16_loss_scale", "gpu_memory_frac_for_testing"});
  add(kText, {"all_reduce_spec", "benchmark_test_id", "controller_host", "debugger", "gpu_indices",
              "gpu_thread_mode", "horovod_device", "kmp_affinity", "network_topology",
              "result_storage", "rewriter_config", "server_protocol", "trt_mode"});
  add(choice("cpu,gpu"), {"local_parameter_device"});
  // Paddle's.
  add(kBoolean, {"start_pserver", "test_all_data_in_one_period"});
  add(kInteger, {"ports_num", "ports_num_for_sparse", "show_parameter_stats_period"});
  add(choice("tcp,rdma"), {"rdma_tcp"});
  return flags;
}

}  // namespace

std::span<const Flag> tf_flags() { return kTf; }
std::span<const Flag> paddle_flags() { return kPaddle; }
std::span<const Flag> summaries_flags() { return kSummaries; }
std::span<const Flag> refused_flags() { return kRefused; }
std::span<const Flag> translation_flags() { return kTranslation; }

std::span<const Flag> idle_flags() {
  static const std::vector<Flag> flags = make_idle_flags();
  return flags;
}

}  // namespace trainerd
