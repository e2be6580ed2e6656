#include "models/import/onnx_import.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "models/import/network_writer.h"
#include "models/import/translation.h"
#include "models/io/network_builder.h"

namespace trainerd::importer {
namespace {

constexpr const char* kExportAdvice =
    "Export it with optimize=False, or with dynamo=False, do_constant_folding=False";

class Initializers final : public TensorFile {
 public:
  Initializers(const Path& path, std::vector<StateTensor> tensors)
      : TensorFile(path), tensors_(std::move(tensors)) {
    for (const StateTensor& tensor : tensors_) add({tensor.name, tensor.dims});
  }

 private:
  void read_values(Index index, std::span<float> values) override {
    const std::vector<float> stored = tensors_[index].read();
    ensure(stored.size() == values.size(), "a tensor's dims fit its values");
    std::ranges::copy(stored, values.begin());
  }

  std::vector<StateTensor> tensors_;
};

std::string some_of(std::vector<std::string> names) {
  constexpr std::size_t kShown = 3;
  const std::size_t count = names.size();
  names.resize(std::min(count, kShown));
  return printable(join(names, ", ")) +
         (count > kShown ? fmt::format(" and {} more", count - kShown) : "");
}

// A model's name must not look like a file's, or other processes would try to read it.
std::string model_name_for(const Path& path) {
  std::string name = valid_name(path.stem().string(), 90);
  std::ranges::replace(name, '.', '_');
  return name;
}

// Building the network now lets the limits of a model file name the ONNX node.
void check_network(const WrittenNetwork& written, Shape input, Index classes,
                   ImportedOnnx& result) {
  const auto place_of = [&](int index) {
    const OnnxNode* node = written.nodes[index];
    return node == nullptr ? written.network.layer(index).name() : node->label();
  };
  build_network(written.network, "", {input, classes}, place_of);
  try {
    build_network(written.network, "", {input, classes + 1}, place_of);
  } catch (const BadInput&) {
    result.warnings.push_back(fmt::format(
        "it trains only with {} classes, because more than its last layer depends on that number",
        classes));
  }
}

void report_state_dict(const OnnxFile& file, const ModuleState& state,
                       const std::vector<StateTensor>& tensors, ImportedOnnx& result) {
  std::set<std::string> saved;
  std::vector<std::string> guessed;
  std::vector<std::string> buffers;
  std::vector<std::string> doubtful;
  for (const StateTensor& tensor : tensors) {
    saved.insert(tensor.name);
    if (tensor.naming == StateTensor::Naming::guessed) guessed.push_back(tensor.name);
    if (!tensor.is_learned() && file.signature.empty()) buffers.push_back(tensor.name);
    if (tensor.role == StateTensor::Role::unmarked && !tensor.name.ends_with("weight") &&
        !tensor.name.ends_with("bias")) {
      doubtful.push_back(tensor.name);
    }
  }
  if (!doubtful.empty()) {
    result.notes.push_back(
        fmt::format("it does not mark its buffers, so {} will be learned. If any is a buffer, "
                    "export with dynamo=True",
                    some_of(doubtful)));
  }
  if (!buffers.empty())
    result.notes.push_back(
        fmt::format("{} count as buffers, and are not learned", some_of(buffers)));
  if (state.has_folded_batch_norms()) {
    result.warnings.push_back(fmt::format(
        "its batch norms were folded into the convolutions, so it trains without them, and its "
        "weights will not load into the module. {}",
        kExportAdvice));
    return;
  }
  if (!guessed.empty()) {
    result.warnings.push_back(
        fmt::format("it does not record the names of {}, so load_state_dict may not take those. {}",
                    some_of(guessed), kExportAdvice));
  }
  if (const std::vector<std::string> missing = state.missing_from(saved); !missing.empty()) {
    result.warnings.push_back(
        fmt::format("its weights will lack {}, which are unused or hold integers, so load them "
                    "with strict=False",
                    some_of(missing)));
  }
}

void report_findings(const OnnxFile& file, const Translation& translation, ImportedOnnx& result) {
  const Findings& findings = translation.findings;
  if (findings.has_attention_dropout)
    result.warnings.emplace_back("trainerd leaves out the dropout on its attention weights");
  if (translation.had_final_softmax)
    result.notes.emplace_back("its final softmax is cut off, because the loss includes one");
  if (file.graph.outputs.size() > 1) {
    result.notes.push_back(fmt::format("only '{}' is trained, the first of its {} outputs",
                                       printable(file.graph.outputs[0]),
                                       file.graph.outputs.size()));
  }
}

// An export in eval mode cannot be told from a module without dropout.
void report_eval_mode(const Findings& findings, const file::Network& network,
                      ImportedOnnx& result) {
  const auto is_random = [](const file::Layer& layer) {
    return layer.has_dropout() || layer.has_drop_path();
  };
  if (findings.has_idle_dropout) {
    result.warnings.emplace_back(
        "it has Dropout nodes that are switched off, and they stay so. Export it in training mode "
        "to keep its dropout");
  } else if (!findings.is_in_training_mode && std::ranges::none_of(network.layer(), is_random)) {
    result.notes.emplace_back("it has no dropout or drop path, which an export in eval mode omits");
  }
}

// A model has one momentum, so the commonest one serves all of its batch norms.
void choose_momentum(const Findings& findings, file::Network& network, ImportedOnnx& result) {
  if (findings.momenta.empty()) return;
  const auto count_in = [](const auto& entry) { return entry.second; };
  const double momentum = std::ranges::max_element(findings.momenta, {}, count_in)->first;
  network.set_batch_norm_momentum(static_cast<float>(momentum));
  if (findings.momenta.size() > 1) {
    result.warnings.push_back(
        fmt::format("its batch norms differ in momentum, and all will use {}", momentum));
  }
}

file::Network import_network(const Path& path, ImportedOnnx& result) try {
  const OnnxFile file = OnnxFile::read(path);
  ModuleState state(file);
  Translation translation = translate(file, state);
  LayerGraph& layers = translation.layers;
  WrittenNetwork written = write_network(layers, translation.logits, state);
  written.network.set_name(model_name_for(path));
  choose_momentum(translation.findings, written.network, result);
  result.classes = layers[translation.logits].shape.c;
  check_network(written, layers[LayerGraph::kImages].shape, result.classes, result);
  report_state_dict(file, state, written.tensors, result);
  report_findings(file, translation, result);
  report_eval_mode(translation.findings, written.network, result);
  result.weights = std::make_shared<Initializers>(path, std::move(written.tensors));
  return std::move(written.network);
} catch (const Error& error) {
  throw BadInput("{}: {}", path.string(), error.what());
}

}  // namespace
}  // namespace trainerd::importer

namespace trainerd::inline models {

ImportedOnnx ImportedOnnx::read(const Path& path) {
  ImportedOnnx result;
  result.text = ModelText::from(importer::import_network(path, result), path);
  return result;
}

void ImportedOnnx::log_notices() const {
  const std::string path = weights->path();
  for (const std::string& warning : warnings) log_warning(fmt::format("{}: {}", path, warning));
  for (const std::string& note : notes) log_info(fmt::format("{}: {}", path, note));
}

bool is_onnx_path(const Path& path) { return lower_case(path.extension().native()) == ".onnx"; }

}  // namespace trainerd::inline models
