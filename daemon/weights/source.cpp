#include "daemon/weights/source.h"

#include "base/log.h"
#include "base/text.h"
#include "daemon/dialects/paddle_pass.h"
#include "daemon/folder/class_metadata.h"
#include "daemon/folder/train_folder.h"
#include "daemon/job/design.h"
#include "daemon/weights/hub.h"

namespace trainerd {
namespace {

constexpr Index kImageNetClasses = 1000;
constexpr auto kCarriedFlags = {"model",     "model_text",   "eval_crop_fraction", "input_mean",
                                "input_std", "dropout_rate", "disable_dropout"};

// From "[3,224,224]".
std::optional<Shape> shape_in(std::string_view text) {
  std::vector<Index> sizes;
  for (const std::string& word :
       split(text.substr(0, text.find(']')).substr(text.starts_with('[') ? 1 : 0), ',')) {
    sizes.push_back(parse_number<Index>(word).value_or(0));
  }
  if (sizes.size() != 3 || std::ranges::min(sizes) < 1 || sizes[0] > 4 ||
      std::ranges::max(sizes) > 1 << 16)
    return std::nullopt;
  return Shape{1, sizes[0], sizes[1], sizes[2]};
}

// Checkpoints of the first releases do not state it, but IDX data has its shape in its fingerprint.
Shape input_of(const Settings& settings, const std::string& fingerprint) {
  const Design design = design_in(settings);
  Shape input = design.input;
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): it need not match.
  std::sscanf(fingerprint.c_str(), "%*d images of %ldx%ldx%ld", &input.h, &input.w, &input.c);
  if (settings.has("image_channels")) input.c = settings.integer("image_channels");
  for (Index* side : {&input.h, &input.w}) {
    *side = settings.has("image_size") ? settings.integer("image_size")
                                       : std::max(*side, design.smallest_side);
  }
  return input;
}

}  // namespace

WeightFacts WeightFacts::of(const Metadata& metadata) {
  WeightFacts facts{{}, classes_in(metadata), std::nullopt, metadata.contains("pretrained")};
  for (const char* flag : kCarriedFlags) {
    if (metadata.contains(flag)) facts.settings.set(flag, metadata.at(flag));
  }
  if (metadata.contains("input_shape")) facts.input = shape_in(metadata.at("input_shape"));
  return facts;
}

Metadata WeightFacts::as_metadata() const {
  Metadata metadata = classes.size() > 0 ? metadata_of(classes) : Metadata();
  for (const char* flag : kCarriedFlags) {
    if (settings.has(flag) && settings.text(flag) != "false") metadata[flag] = settings.text(flag);
  }
  if (settings.real("eval_crop_fraction") == 1) metadata.erase("eval_crop_fraction");
  if (input) metadata["input_shape"] = shape_text(*input);
  if (is_pretrained) metadata["pretrained"] = "imagenet";
  return metadata;
}

Settings WeightFacts::with_input() const {
  Settings flags;
  if (!input) return settings;
  if (input->c == 1 || input->c == 3) flags.set("image_channels", std::to_string(input->c));
  if (input->h == input->w) flags.set("image_size", std::to_string(input->h));
  flags.set("eval_crop_fraction", "1");
  return settings.over(flags);
}

Settings WeightFacts::under(const Settings& given) const {
  const auto carries_over = [&](const Flag& flag) {
    return is_among(flag.name, {"model", "model_text", "input_mean", "input_std"}) ||
           ((is_pretrained || !given.has("model")) &&
            is_among(flag.name, {"image_size", "image_channels"}));
  };
  Settings merged = given.over(with_input().only(carries_over));
  if (is_pretrained) merged.set("model", settings.text("model"));
  if (is_in_zoo(merged.text("model"))) merged.set("model_text", "");
  return merged;
}

WeightSource::WeightSource(const Settings& given)
    : path_(given.text("init_weights")),
      if_missing_(given.text("load_missing_parameter_strategy")) {
  std::error_code ignored;
  const bool is_folder = is_directory(path_, ignored);
  if (given.has("checkpoint") && (!is_folder || is_whole_pass(path_))) {
    throw BadInput("--checkpoint chooses within a train folder, which {} is not", path_.string());
  }
  if (path_.native().starts_with("hf:")) {
    HubModel hub = fetch_from_hub(path_.native().substr(3));
    path_ = hub.weights;
    facts_.settings = hub.settings;
  } else if (is_whole_pass(path_)) {
    facts_.settings.set("model", "small_vgg");
    return;
  } else if (is_folder) {
    open_folder(given.text("checkpoint"));
  }
  open_file(given);
}

void WeightSource::open_folder(const std::string& wanted) {
  const TrainFolder folder(path_);
  std::error_code ignored;
  const bool has_best = exists(folder.best_weights(), ignored);
  const std::optional<SavedRun> run = wanted == "best" ? std::nullopt : folder.find_run();
  const bool is_untrained = run && run->record.position.step == 0;
  if (wanted == "best" || (wanted.empty() && is_untrained && has_best)) {
    if (!has_best)
      throw BadInput("{} has no best weights. A run keeps them from its first validation on",
                     path_.string());
    path_ = folder.best_weights();
  } else if (run) {
    if (is_untrained)
      log_warning(fmt::format("{} has only the weights that its run began with", path_.string()));
    path_ = run->checkpoint;
    file_ = run->file;
  } else if (exists(folder.weights(), ignored)) {
    path_ = folder.weights();
  } else {
    throw BadInput("{} has no checkpoint, no model.safetensors, and no `done` of a whole pass{}",
                   path_.string(), folder.hint());
  }
}

void WeightSource::open_file(const Settings& given) {
  if (!file_) file_ = std::make_shared<SafetensorsReader>(path_);
  const Metadata& metadata = file_->metadata();
  try {
    if (metadata.contains("settings") && metadata.contains("sample_order")) {
      describe_checkpoint();
    } else if (metadata.contains("input_scaling")) {
      facts_ = WeightFacts::of(metadata);
    } else {
      describe_foreign(given);
    }
  } catch (const Failure& failure) {
    throw BadInput("{}", failure.what());
  }
}

void WeightSource::describe_checkpoint() {
  const RunRecord record = verify_checkpoint(*file_);
  const Settings saved = Settings::decode(record.settings);
  facts_ = WeightFacts::of(WeightFacts{saved, record.classes, std::nullopt}.as_metadata());
  facts_.input = WeightFacts::of(file_->metadata()).input.value_or(input_of(saved, record.data));
}

// PyTorch's files say nothing of themselves. Those of the hub, and those with ImageNet's head or
// none, get ImageNet's usual input.
void WeightSource::describe_foreign(const Settings& given) {
  Settings& settings = facts_.settings;
  if (given.has("model")) settings.set("model", given.text("model"));
  std::string name = settings.text("model");
  if (!is_in_zoo(name)) return;
  const Design& design = zoo_entry(name);
  const Model model = design.build({design.input, kImageNetClasses});
  const SafetensorsReader::Entry* head =
      file_->find(model.tensors[model.head().weight.value_or(0)].name);
  const bool has_other_head =
      head != nullptr && (head->dims.empty() || head->dims[0] != kImageNetClasses);
  const bool has_twin = is_in_zoo(name + "_v1.5");
  if (has_other_head && !given.text("init_weights").starts_with("hf:")) {
    if (has_twin)
      log_warning(
          fmt::format("if these are the weights of PyTorch's {0}, give --model={0}_v1.5", name));
    return;
  }
  facts_.is_pretrained = true;
  if (has_twin) settings.set("model", name + "_v1.5");
  const Index side = settings.has("image_size") ? settings.integer("image_size") : design.input.h;
  facts_.input = {1, 3, side, side};
  const bool is_inception = name.starts_with("inception");
  Settings usual;
  usual.set("input_mean", is_inception ? "0.5" : "0.485,0.456,0.406");
  usual.set("input_std", is_inception ? "0.5" : "0.229,0.224,0.225");
  usual.set("eval_crop_fraction", "0.875");
  settings = settings.over(usual);
}

Index WeightSource::classes_for(const Model& model) const {
  const Tensor& head = model.tensors[model.head().weight.value_or(0)];
  if (!file_) return classes_in_pass(path_);
  const SafetensorsReader::Entry* entry = file_->find(head.name);
  if (entry != nullptr && !entry->dims.empty() && entry->dims[0] > 0 && entry->dims[0] <= 1 << 20)
    return entry->dims[0];
  throw BadInput("{} lacks {}'s tensor {}", path_.string(), model.name, head.name);
}

void WeightSource::read(const Model& model, std::span<float> state, Head head) {
  if (!file_) {
    read_pass(path_, model, state, if_missing_);
  } else if (file_->metadata().contains("sample_order")) {
    read_tensors(*file_, model, state, head, has_average(*file_, model) ? kAveragePrefix : "");
  } else {
    read_weights(*file_, model, state, head);
  }
  // The tensors of two versions of a ResNet fit each other.
  if (const std::string origin = facts_.settings.text("model");
      origin != model.name && is_in_zoo(origin) && is_in_zoo(model.name)) {
    throw BadInput("{} has the weights of {}, not of {}", path_.string(), origin, model.name);
  }
}

}  // namespace trainerd
