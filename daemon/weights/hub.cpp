#include "daemon/weights/hub.h"

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/host.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/data_commands/download.h"
#include "models/safetensors.h"
#include "models/zoo.h"

namespace trainerd {
namespace {

namespace fs = std::filesystem;

constexpr Index kMostWeightBytes = Index{8} << 30;
constexpr Index kMostConfigBytes = 16 << 20;

void check_name(const std::string& name) {
  const auto is_plain = [](const std::string& part) {
    const auto fits = [](unsigned char c) {
      return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
    };
    return !part.empty() && part[0] != '.' && std::ranges::all_of(part, fits);
  };
  const std::vector<std::string> parts = split(name, '/');
  if (parts.size() == 2 && std::ranges::all_of(parts, is_plain)) return;
  throw BadInput("'hf:{}' is not a name like hf:timm/resnet18.a1_in1k", printable(name));
}

// Nothing gets its name in the cache before `check` has passed it.
void fetch(const std::string& url, const Path& path, Index most_bytes,
           const std::function<void(const Path&)>& check) {
  const Path part = fmt::format("{}.{}-{}.part", path.string(), host_name(), getpid());
  std::error_code ignored;
  const std::shared_ptr<void> at_exit(nullptr, [&](void* /*none*/) {
    fs::remove(part, ignored);
    fs::remove(path.parent_path(), ignored);  // Only if it is empty.
  });
  download(url, part, most_bytes, "Check the name. $HF_ENDPOINT names a mirror");
  try {
    check(part);
  } catch (const BadInput& error) {
    const std::string_view fault = error.what();
    throw Failure("what came from {}{}", url,
                  fault.substr(fault.starts_with(part.native()) ? part.native().size() : 0));
  }
  fs::rename(part, path);
}

// As timm writes it.
Settings settings_in(const Path& path) try {
  const auto config = nlohmann::json::parse(read_text(path, kMostConfigBytes));
  Settings settings;
  std::string model = config.value("architecture", "");
  if (model == "inception_v4") model = "inception4";
  if (is_in_zoo(model)) settings.set("model", model);
  const auto input = config.value("pretrained_cfg", nlohmann::json::object());
  for (const auto& [key, flag] : {std::pair("mean", "input_mean"), {"std", "input_std"}}) {
    const std::string list = nlohmann::json(input.value(key, std::vector<double>())).dump();
    settings.set(flag, list.substr(1, list.size() - 2));
  }
  if (input.contains("crop_pct"))
    settings.set_number("eval_crop_fraction", input["crop_pct"].get<double>());
  if (input.contains("input_size"))
    settings.set_number("image_size", input["input_size"].at(1).get<double>());
  return settings;
} catch (const nlohmann::json::exception&) {
  throw BadInput("{} is not a model's config", path.string());
}

}  // namespace

HubModel fetch_from_hub(const std::string& name) {
  check_name(name);
  if (cache_folder().empty())
    throw BadInput("there is no home folder to download to. Set $TRAINERD_CACHE");
  const Path folder = Path(cache_folder()) / "hub" / name;
  const Path weights = folder / "model.safetensors";
  const Path config = folder / "config.json";
  std::error_code error;
  if (!exists(weights, error) || !exists(config, error)) {
    std::string home = environment("HF_ENDPOINT").value_or("");
    while (home.ends_with('/')) home.pop_back();
    const std::string url =
        fmt::format("{}/{}/resolve/main/", home.empty() ? "https://huggingface.co" : home, name);
    create_directories(folder, error);
    if (error)
      throw BadInput("cannot make {}: {}. $TRAINERD_CACHE names another folder", folder.string(),
                     error.message());
    log_info(fmt::format("downloading {} into {}", name, folder.string()));
    fetch(url + "model.safetensors", weights, kMostWeightBytes,
          [](const Path& part) { const SafetensorsReader whole(part); });
    fetch(url + "config.json", config, kMostConfigBytes, settings_in);
  }
  return {weights, settings_in(config)};
}

}  // namespace trainerd
