#include "daemon/config/dialects/paddle_config.h"

#include "base/encoding.h"
#include "base/error.h"
#include "base/text.h"
#include "daemon/config/dialects/python_calls.h"

namespace trainerd::config {
namespace {

constexpr Index kMaxBytes = 64 << 10;

std::map<std::string, std::string> pairs_in(const std::string& text) {
  std::map<std::string, std::string> pairs;
  for (const std::string& pair : split(text, ',')) {
    if (pair.empty()) continue;
    const std::size_t equals = pair.find('=');
    if (equals == std::string::npos)
      throw BadInput("--config_args takes NAME=VALUE,..., not '{}'", printable(text));
    pairs[pair.substr(0, equals)] = pair.substr(equals + 1);
  }
  return pairs;
}

void allow_only(const PythonValue& call, std::initializer_list<std::string_view> names) {
  for (const std::string& name : call.names) {
    if (!is_among(name, names))
      throw BadInput("line {} gives {}() the argument '{}'", call.line, call.function, name);
  }
}

double number_in(const PythonValue& call, const char* name, int position, double least, double most,
                 std::optional<double> fallback = {}) {
  const PythonValue* given = call.argument(name, position);
  const std::optional<double> number = given != nullptr ? given->number : fallback;
  if (number && *number >= least && *number <= most) return *number;
  throw BadInput("line {} does not give {}() a {} from {} to {}", call.line, call.function, name,
                 least, most);
}

void read_settings(const PythonValue& call, PaddleConfig& config) {
  allow_only(call, {"0", "1", "batch_size", "learning_rate", "learning_method", "regularization"});
  config.batch_size = static_cast<Index>(number_in(call, "batch_size", 0, 1, 1 << 24));
  config.learning_rate = number_in(call, "learning_rate", 1, 0, 1e6, 1e-3);
  const auto inner = [&](const char* name, const char* function, const char* number, double most) {
    const PythonValue* given = call.argument(name, -1);
    if (given == nullptr || given->text == "None") return 0.0;
    if (given->function != function)
      throw BadInput("line {} has a {} other than {}", call.line, name, function);
    allow_only(*given, {"0", number});
    return number_in(*given, number, 0, 0, most, 0);
  };
  config.momentum = inner("learning_method", "MomentumOptimizer", "momentum", 1);
  config.l2_rate = inner("regularization", "L2Regularization", "rate", 1e6);
}

// Paddle resolves these paths in the working folder, so it runs only from the config's own folder.
Path data_beside(const Path& folder, const PythonValue& sources) {
  const PythonValue* named = sources.argument("train_list", 0);
  const Path list = absolute_path(folder / (named != nullptr ? named->text : ""));
  const std::string lines = plain_text(read_text_if_readable(list).value_or("")).value_or("");
  const Path listed = absolute_path(folder / trim(lines)).parent_path();
  std::error_code ignored;
  return !trim(lines).empty() && is_directory(listed, ignored) ? listed
                                                               : list.parent_path() / "raw_data";
}

PaddleConfig recognize(const std::vector<PythonValue>& calls, const Path& folder) {
  PaddleConfig config{.data = folder / "data/raw_data"};
  bool has_cost = false;
  for (const PythonValue& call : calls) {
    if (call.function == "settings") {
      read_settings(call, config);
    } else if (call.function == "small_vgg" && config.classes == 0) {
      const PythonValue* input = call.argument("input_image", 0);
      if (input == nullptr || input->function != "data_layer")
        throw BadInput("line {} gives small_vgg() no data layer", call.line);
      config.channels = static_cast<Index>(number_in(call, "num_channels", 1, 1, 3));
      config.classes = static_cast<Index>(number_in(call, "num_classes", 2, 2, 1 << 20));
    } else if (call.function == "define_py_data_sources2") {
      config.data = data_beside(folder, call);
    } else if (call.function == "classification_cost") {
      allow_only(call, {"0", "1", "input", "label", "name"});
      const PythonValue* input = call.argument("input", 0);
      if (input == nullptr || input->function != "small_vgg")
        throw BadInput("line {} takes the cost of something else", call.line);
      has_cost = true;
    } else if (!is_among(call.function, {"data_layer", "inputs", "outputs", "MomentumOptimizer",
                                         "L2Regularization"})) {
      throw BadInput("line {} calls {}()", call.line, printable(call.function));
    }
  }
  if (config.classes == 0) throw BadInput("it does not call small_vgg()");
  if (config.batch_size == 0) throw BadInput("it does not call settings()");
  if (!has_cost)
    throw BadInput("it has no classification_cost(), as with is_predict. Use `trainerd predict`");
  return config;
}

}  // namespace

PaddleConfig PaddleConfig::read(const Path& path, const std::string& config_args) {
  const std::map<std::string, std::string> pairs = pairs_in(config_args);
  const std::string source = read_typed_text(path, kMaxBytes, "--config");
  try {
    return recognize(calls_in(source, pairs), path.parent_path());
  } catch (const BadInput& error) {
    throw BadInput(
        "{} is not the small_vgg demo: {}. trainerd runs no Python, so describe other networks in "
        "a model file for --model. See docs/model-files.md",
        path.string(), error.what());
  }
}

}  // namespace trainerd::config
