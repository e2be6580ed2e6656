#include "daemon/store/weight_source.h"

#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "base/nfs.h"
#include "base/text.h"
#include "daemon/config/head_fitting.h"
#include "daemon/config/library_defaults.h"
#include "daemon/config/repository_config.h"
#include "daemon/store/head_classes.h"
#include "daemon/store/hub.h"
#include "daemon/store/train_folder.h"
#include "models/import/onnx_import.h"
#include "models/io/paddle_pass.h"
#include "models/io/stored_forms.h"
#include "models/io/tensor_names.h"
#include "models/zoo/zoo.h"

namespace trainerd::store {
namespace {

bool has_config(const Path& folder) {
  std::error_code ignored;
  return exists(folder / config::kModelConfig, ignored);
}

// A train folder may have a config.json that the user has put there.
bool is_repository_folder(const Path& folder) {
  std::error_code ignored;
  return has_config(folder) && !exists(TrainFolder(folder).metrics(), ignored) &&
         !exists(folder / "checkpoints", ignored) && !is_whole_pass(folder);
}

// With --model, weights need no config, so one of another program is passed over.
bool has_config_beside(const Path& weights, const std::string& given_model) {
  const Path folder = weights.parent_path();
  if (!is_named_as_in_repository(weights) || !has_config(folder)) return false;
  if (given_model.empty() || config::is_from_timm(folder) || config::is_from_transformers(folder))
    return true;
  log_warning(fmt::format("passing over {}, which is not a valid config of timm or transformers",
                          (folder / config::kModelConfig).string()));
  return false;
}

// Returns the file if it is one of our checkpoints, and otherwise null.
SafetensorsReader* as_checkpoint(TensorFile& file) {
  const bool has_record =
      file.metadata().contains("settings") && file.metadata().contains("sample_order");
  return has_record ? dynamic_cast<SafetensorsReader*>(&file) : nullptr;
}

void require_known_version(const TensorFile& weights) {
  const auto version = weights.metadata().find("format_version");
  if (version != weights.metadata().end() &&
      parse_number<int>(version->second) > kWeightsFormatVersion) {
    throw BadInput("{} is from a later release of trainerd. Use that release",
                   weights.path().string());
  }
}

const std::string& first_tensor_of(const Model& model) {
  return std::ranges::find_if(model.tensors, &Parameter::is_saved)->name;
}

// A model file may go on after its last dense layer, with tensors whose order we cannot tell.
bool ends_with_head(const Model& model) {
  const auto has_tensors = [](const Node& node) { return !node.parameters.empty(); };
  return &*std::find_if(model.nodes.rbegin(), model.nodes.rend(), has_tensors) == &model.head() &&
         model.head_weight().dims[0] == model.classes();
}

// Our weights have timm's names, so users expect timm to give the same outputs with them.
void note_if_timm_resizes_otherwise(const Model& model, void (*log)(std::string_view)) {
  const auto is_plain_resize = [](const Node& node) {
    const auto* resize = std::get_if<Resize>(&node.op);
    return resize != nullptr && !resize->antialias;
  };
  if (!is_in_zoo(model.name) || std::ranges::none_of(model.nodes, is_plain_resize)) return;
  log("these weights resize their positions without antialiasing, which timm cannot do. To use the "
      "result in timm, train with --model_args=pos_antialias=true");
}

}  // namespace

WeightSource::WeightSource(const config::WeightsRequest& request)
    : request_(request), path_(request.path) {
  revalidate(path_);
  std::error_code ignored;
  const bool is_folder = is_directory(path_, ignored);
  const bool is_repository = is_folder && is_repository_folder(path_);
  if (!request.checkpoint.empty() && (!is_folder || is_repository || is_whole_pass(path_))) {
    throw BadInput("--checkpoint needs a train folder, but {} is not one", path_.string());
  }
  if (path_.native().starts_with("hf:")) {
    path_ = fetch_from_hub(path_.native().substr(3), [&](const Path& f) { read_config(f); });
  } else if (is_whole_pass(path_)) {
    metadata_.set_model("small_vgg");
    if (request.states_scaling()) return;
    log_info(
        "Paddle's weights do not say how pixels were scaled, so trainerd assumes the range -1 to "
        "1. "
        "For 0 to 1, give --input_mean=0 --input_std=1");
    return;
  } else if (is_repository) {
    const std::optional<Path> weights = weights_in_repository(path_);
    if (!weights) {
      throw BadInput("{} has a config, but no model.safetensors or pytorch_model.bin",
                     path_.string());
    }
    path_ = *weights;
  } else if (is_folder) {
    choose_in_train_folder();
  } else if (is_onnx_path(path_) && request.key.empty()) {
    import_onnx();
  }
  if (!file_) file_ = open_tensor_file(path_, request.key);
  read_metadata();
}

void WeightSource::read_config(const Path& folder) {
  metadata_ = config::read_repository_config(folder, request_.path, request_.model);
  has_config_ = true;
}

// Without --model, the file's own graph is the model.
void WeightSource::import_onnx() {
  const ImportedOnnx imported = ImportedOnnx::read(path_);
  file_ = imported.weights;
  onnx_classes_ = imported.classes;
  if (request_.model.empty()) {
    imported.log_notices();
    metadata_ = config::WeightsMetadata::from(
        {{"model", imported.text.name}, {"model_text", imported.text.network}});
  }
  if (!is_in_zoo(request_.model)) log_info("taking the weights from " + printable(path_.native()));
}

void WeightSource::choose_in_train_folder() {
  const std::string& wanted = request_.checkpoint;
  const TrainFolder folder(path_);
  std::error_code ignored;
  const bool has_best = exists(folder.best_weights(), ignored);
  const std::optional<SavedRun> run = wanted == "best" ? std::nullopt : folder.find_run();
  const bool is_untrained = run && run->record.position.step == 0;
  const bool has_fitted_head = run && config::began_with_fitted_head(run->record.settings);
  if (wanted == "best" || (wanted.empty() && (is_untrained || has_fitted_head) && has_best)) {
    if (!has_best)
      throw BadInput("{} has no best weights. A run keeps them from its first validation on",
                     path_.string());
    path_ = folder.best_weights();
    file_ = folder.open_best_weights();
  } else if (run) {
    if (is_untrained && !has_fitted_head)
      log_warning(fmt::format("{} has only the weights that its run began with", path_.string()));
    path_ = run->checkpoint;
    file_ = run->file;
  } else if (exists(folder.weights(), ignored)) {
    path_ = folder.weights();
  } else {
    throw BadInput(
        "{} has no checkpoint and no model.safetensors, and is not a Paddle pass folder{}",
        path_.string(), folder.hint());
  }
}

void WeightSource::read_metadata() try {
  const Metadata& stored = file_->metadata();
  if (SafetensorsReader* checkpoint = as_checkpoint(*file_)) {
    verify_checkpoint(*checkpoint);
    metadata_ = config::WeightsMetadata::from_checkpoint(stored);
  } else if (stored.contains("input_scaling")) {
    require_known_version(*file_);
    metadata_ = config::WeightsMetadata::from(stored);
  } else {
    if (stored.contains("weights_key")) {
      log_info(fmt::format("taking the weights under '{}' from {}",
                           printable(stored.at("weights_key")), path_.string()));
    }
    if (!has_config_ && has_config_beside(path_, request_.model)) read_config(path_.parent_path());
    is_foreign_ = true;
    adopt_foreign_weights();
    warn_of_assumed_scaling();
  }
} catch (const Failure& failure) {
  throw BadInput("{}", failure.what());
}

// PyTorch's files record nothing but tensors. They count as pretrained if they have a config, or
// names that tell their library, or ImageNet's classifier, or no classifier.
void WeightSource::adopt_foreign_weights() {
  if (!request_.model.empty()) metadata_.set_model(request_.model);
  const std::string name = metadata_.model();
  if (!is_in_zoo(name)) return;
  const ModelSpec& spec = zoo_entry(name);
  const Model model = spec.build({spec.input, config::kImageNetClasses});
  const bool is_pickle = dynamic_cast<SafetensorsReader*>(file_.get()) == nullptr;
  const TranslatedFile weights = in_timm_names(without_wrappers(file_, first_tensor_of(model)));
  file_ = weights.file;
  if (!weights.notice.empty()) log_info(fmt::format("{}: {}", path_.string(), weights.notice));
  metadata_.add_model_args(config::model_args_for(weights));
  metadata_.add_model_args(position_args(spec, model));

  const StoredTensor* head = file_->find(model.head_weight().name);
  const Index classes = head == nullptr || head->dims.empty() ? 0 : head->dims[0];
  if (metadata_.classes.size() != classes) metadata_.classes = {};
  if (has_config_ || weights.naming != Naming::unchanged || head == nullptr ||
      classes == config::kImageNetClasses) {
    const config::Settings assumed = metadata_.assume_pretrained(
        config::usual_preprocessing(name, weights.naming), request_.given);
    if (assumed.values().empty()) return;
    log_info(fmt::format("no config says how to prepare images for {}, so the defaults are {}",
                         request_.path.string(), join(assumed.as_words(), " ")));
    return;
  }
  if (is_pickle && is_in_zoo(name + "_v1.5")) {
    throw BadInput("{0} is from PyTorch, whose {1} is trainerd's {1}_v1.5. Give --model={1}_v1.5",
                   path_.string(), name);
  }
  if (!request_.image_size().is_set()) {
    log_info(fmt::format(
        "nothing says what size of image {} takes, so it is chosen as for training from scratch. "
        "--image_size overrides that",
        printable(path_.native())));
  }
  if (is_in_zoo(name + "_v1.5")) {
    log_warning(
        fmt::format("if these are the weights of PyTorch's {0}, give --model={0}_v1.5", name));
  }
}

// Weights that were trained at another image size than the zoo's have another grid of positions.
// The class token may have a position too, which does not change the rounded root.
std::string WeightSource::position_args(const ModelSpec& spec, const Model& model) const {
  const StoredTensor* theirs = file_->find("pos_embed");
  const auto ours = std::ranges::find(model.tensors, "pos_embed", &Parameter::name);
  if (theirs == nullptr || ours == model.tensors.end() || theirs->dims.size() != 3 ||
      theirs->dims[1] < 1) {
    return "";
  }
  const auto side = static_cast<Index>(std::sqrt(theirs->dims[1]));
  const auto usual_side = static_cast<Index>(std::sqrt(ours->dims[1]));
  const Index positions = theirs->dims[1] - (ours->dims[1] - usual_side * usual_side);
  // The tensor does not show how its positions form rows, so only an image size can tell.
  const bool is_stated = metadata_.image_size().is_set();
  const config::ImageSize image = is_stated ? metadata_.image_size() : request_.image_size();
  const config::ImageSize grid{image.height / spec.side_multiple, image.width / spec.side_multiple};
  if (!grid.is_square() && grid.height * grid.width == positions) {
    if (is_stated || side * side != positions) return "pos_grid=" + grid.text();
    log_warning(
        fmt::format("the {} positions in {} are taken for a square grid. If the weights were "
                    "trained at {}, give "
                    "--model_args=pos_grid={}",
                    positions, printable(path_.native()), image.text(), grid.text()));
  }
  return theirs->dims == ours->dims ? "" : fmt::format("pos_grid={}", side);
}

// Both scalings are common and the tensors look alike, so the user has to decide.
void WeightSource::warn_of_assumed_scaling() const {
  const std::string model = metadata_.model().empty() ? request_.model : metadata_.model();
  if (model.empty() || metadata_.states_scaling() || request_.states_scaling()) return;
  const bool is_centred = !is_in_zoo(model) || zoo_entry(model).scaling.red.offset < 0;
  log_warning(fmt::format(
      "nothing says how pixels were scaled for {}, so trainerd assumes the range {}. If it was "
      "trained with ImageNet's Normalize, as is usual in PyTorch, give "
      "--input_mean=0.485,0.456,0.406 --input_std=0.229,0.224,0.225",
      printable(path_.native()),
      is_centred ? "-1 to 1 (--input_mean=0.5 --input_std=0.5)"
                 : "0 to 1 (--input_mean=0 --input_std=1)"));
}

// Only the model can tell a wrapper's prefix from the name of one of the user's own modules.
std::shared_ptr<TensorFile> WeightSource::tensors_for(const Model& model) const {
  if (as_checkpoint(*file_) != nullptr || is_in_zoo(model.name)) return file_;
  return as_model_tensors(without_wrappers(file_, entry_of(first_tensor_of(model))), model);
}

bool WeightSource::has_classifier(const Model& model) const {
  if (!file_) return true;
  // Weights for another model count as having one, so that they are refused for their names.
  const std::shared_ptr<TensorFile> file = tensors_for(model);
  return file->find(model.head_weight().name) != nullptr ||
         file->find(first_tensor_of(model)) == nullptr;
}

Index WeightSource::classes_for(const Model& model) const {
  if (!file_) return classes_in_pass(path_);
  const std::shared_ptr<TensorFile> file = tensors_for(model);
  const std::string& name = model.head_weight().name;
  const StoredTensor* head = file->find(name);
  if (head != nullptr && !head->dims.empty() && head->dims[0] > 0 && head->dims[0] <= 1 << 20)
    return head->dims[0];
  throw BadInput("{} lacks {}'s tensor {}", path_.string(), model.name, name);
}

// Returns 0 if the weights have no classifier.
Index WeightSource::head_rows(const Model& model) const {
  if (!file_) return model.classes();
  const std::shared_ptr<TensorFile> file = tensors_for(model);
  const StoredTensor* head = file->find(model.head_weight().name);
  return head == nullptr || head->dims.empty() ? 0 : head->dims[0];
}

// A checkpoint's moving average takes the place of its weights.
std::string WeightSource::tensor_prefix(const Model& model) const {
  const SafetensorsReader* checkpoint = as_checkpoint(*file_);
  return checkpoint != nullptr && has_average(*checkpoint, model) ? kAveragePrefix : "";
}

void WeightSource::read_for(const ClassMap& classes, bool is_order_given, const Model& model,
                            std::span<float> state, Head head) {
  const ClassMap own = metadata_.classes_to_match();
  // The backbone of a fitted head is usually trainerd's own choice, which is no reason to warn.
  if (head != Head::must_match)
    note_if_timm_resizes_otherwise(model, head == Head::skipped ? log_info : log_warning);
  if (head == Head::skipped) return read(model, state, head);
  if (head == Head::may_reinitialize && own.task.kind != classes.task.kind) {
    log_info(fmt::format("the weights are for {} and this run is for {}, so {} is new",
                         name_of(own.task.kind), name_of(classes.task.kind), model.head().name));
    return read(model, state, Head::skipped);
  }
  if (own.names == classes.names) return read(model, state, head);
  const bool can_follow_names = head == Head::may_reinitialize && has_names(own) &&
                                has_names(classes) && file_ && ends_with_head(model) &&
                                head_rows(model) == own.size();
  if (can_follow_names) {
    const std::vector<Index> rows = rows_by_name(own, classes);
    read_head_rows(*tensors_for(model), model, state, own.size(), rows, tensor_prefix(model));
    read(model, state, Head::skipped);
    return log_kept_rows(own, classes, rows);
  }
  read(model, state, head);
  if (is_order_given) warn_of_moved_names(own, classes);
  if (!is_order_given && head_rows(model) == classes.size())
    log_assumed_order(path_, classes, is_foreign_);
}

void WeightSource::read(const Model& model, std::span<float> state, Head head) {
  if (!file_) {
    read_pass(path_, model, state, request_.missing_parameter_strategy);
  } else if (SafetensorsReader* checkpoint = as_checkpoint(*file_)) {
    read_tensors(*checkpoint, model, state, head, tensor_prefix(model));
  } else {
    read_weights(*tensors_for(model), model, state, head);
  }
  // ResNet v1 and v1.5 have the same tensor shapes, so only the name tells them apart.
  if (const std::string origin = metadata_.model();
      origin != model.name && is_in_zoo(origin) && is_in_zoo(model.name)) {
    throw BadInput("{} has the weights of {}, not of {}", path_.string(), origin, model.name);
  }
}

}  // namespace trainerd::store
