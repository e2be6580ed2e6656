// This header has the typed settings of the commands that work on data and on trained models. Each
// struct says which flags its command accepts, and `from` reads them. All can throw BadInput.
#pragma once

#include "daemon/config/cluster_config.h"

namespace trainerd::config {

// These flags say where the data is and how its labels and splits are read.
constexpr const char* kLayoutFlags =
    "data_dir train_data validation_data image_root label_from path_column label_column "
    "split_column group_column class_names task";

struct HelpConfig {
  static constexpr Syntax kSyntax{"names", "", 2};
  static HelpConfig from(const CommandLine& line);

  std::string command;
  bool names_only = false;
};

struct ModelsConfig {
  static constexpr Syntax kSyntax{"names tensors batch_size image_size num_classes", "", SIZE_MAX};
  static ModelsConfig from(const CommandLine& line);

  std::vector<Settings> models;  // Each is a benchmark of one model.
  bool names_only = false;
  bool lists_tensors = false;
};

// These settings say how to run a model that has trained weights.
struct InferenceConfig {
  static constexpr const char* kFlags =
      "init_weights checkpoint weights_key model model_args "
      "image_size image_channels input_mean input_std "
      "eval_crop_fraction eval_crop_mode interpolation class_names background pixel_range crop";
  // `weights` names the file that has supplied some of the settings.
  static InferenceConfig from(const Settings& settings, const Path& weights);

  ModelSpec model_spec;
  InputOptions input;
  std::optional<Path> class_names;
  int threads = 0;
  DeviceChoice device = DeviceChoice::automatic;
  std::optional<Precision> precision;
};

// These name unlabeled images: files, folders, or tables of ids.
struct ImageOperands {
  std::vector<std::string> paths;
  std::optional<Path> image_root;
  std::string path_column;
};

struct PredictConfig {
  static constexpr Syntax kSyntax{
      "top format test_flips image_root path_column device precision num_intra_threads",
      InferenceConfig::kFlags, SIZE_MAX};
  static PredictConfig from(const CommandLine& line);

  Settings model;
  ImageOperands images;
  std::string format;  // It is empty unless the user has chosen one.
  Index top = 0;
  bool names_top = false;
  bool averages_flips = false;
};

struct EmbedConfig {
  static constexpr Syntax kSyntax{
      "output test_flips image_root path_column device precision num_intra_threads",
      InferenceConfig::kFlags, SIZE_MAX};
  static EmbedConfig from(const CommandLine& line);

  Settings model;
  ImageOperands images;
  Path output;
  bool is_npy = false;
  bool averages_flips = false;
};

struct ExportConfig {
  static constexpr Syntax kSyntax{"output features", InferenceConfig::kFlags, 2};
  static ExportConfig from(const CommandLine& line);

  Settings model;
  Path output;
  bool is_onnx = false;
  bool gives_features = false;
};

struct ReportConfig {
  static constexpr Syntax kSyntax{"output checkpoint max_images device precision num_intra_threads",
                                  kLayoutFlags, SIZE_MAX};
  static ReportConfig from(const CommandLine& line);
  // Returns the settings that load the weights of one run.
  Settings model_of(const Path& train_dir) const;
  // `scored` are the flags that choose the data. Returns nothing for a run on synthetic data.
  static std::optional<DataOptions> data_of(const Settings& scored, const Settings& run);

  Settings given;
  std::vector<std::string> train_dirs;
  Path output;
  Index max_images = 0;
  bool must_classify = false;  // The user named data or weights, so curves alone will not do.
};

// Returns each run's value for the flags in which the runs differ. A single run is compared with
// the defaults.
std::map<std::string, std::vector<std::string>> differing_flags(const std::vector<Settings>& runs);

struct DoctorConfig {
  static constexpr Syntax kSyntax = kTrainingSyntax;
  static DoctorConfig from(const CommandLine& line);
  Settings settings_for(const HostEntry& host) const;

  Settings given;
  ClusterConfig cluster;
  JobFlags job;
  Index checkpoints_to_keep = 0;
  double timeout_seconds = 0;
};

struct FetchConfig {
  static constexpr Syntax kSyntax{"data_dir mirror", "", 1};
  static FetchConfig from(const CommandLine& line);

  std::string dataset;
  std::string data_dir;
  std::string mirror;
};

// These settings open a data set as a run with the same flags would.
struct DataConfig {
  static DataConfig from(const Settings& settings);

  Settings settings;
  InputOptions input;
  ModelSpec model_spec;  // With no --model, ResNet-50 decides the sizes.
  Index batch_size = 0;
  int threads = 0;
};

struct PackConfig {
  static constexpr Syntax kSyntax{
      "output_dir shorter_side shard_size_mb seed num_classes validation_fraction background "
      "pixel_range max_bad_records read_ahead_mb read_timeout_secs num_intra_threads",
      kLayoutFlags, 0, Syntax::TrainingFlags::none, "data_dir"};
  static PackConfig from(const CommandLine& line);

  DataConfig data;
  Path output_dir;
  Index shorter_side = 0;  // 0 keeps the sizes of the images.
  Index shard_bytes = 0;
};

struct CheckConfig {
  static constexpr Syntax kSyntax{"sheet json", "", 0, Syntax::TrainingFlags::all, "data_dir"};
  static CheckConfig from(const CommandLine& line);

  DataConfig data;
  Path sheet;
  bool names_sheet = false;
  bool prints_json = false;
};

struct BenchConfig {
  static constexpr Syntax kSyntax{"", "", 0, Syntax::TrainingFlags::all, "data_dir"};
  static BenchConfig from(const CommandLine& line);

  DataConfig data;
  Index global_batch_size = 0;  // 0 gives each worker one slice.
  Index warmup_steps = 0;
  Index steps = 0;
  std::optional<double> epochs;  // These take the place of the steps.
};

}  // namespace trainerd::config
