#include "daemon/store/hub.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/host.h"
#include "base/log.h"
#include "base/nfs.h"
#include "base/text.h"
#include "daemon/config/repository_config.h"
#include "daemon/store/download.h"
#include "models/io/tensor_file.h"

namespace trainerd::store {
namespace {

namespace fs = std::filesystem;
using config::kModelConfig;
using config::kPreprocessorConfig;

constexpr Index kMaxWeightBytes = Index{8} << 30;
// A repository has either or both. The first is preferred.
constexpr std::array kWeightFiles{"model.safetensors", "pytorch_model.bin"};

bool is_plain_name(const std::string& part) {
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
  };
  return !part.empty() && part[0] != '.' && std::ranges::all_of(part, is_allowed);
}

bool is_whole(const Path& folder) {
  revalidate(folder);
  std::error_code ignored;
  return weights_in_repository(folder) && exists(folder / kModelConfig, ignored) &&
         (!config::is_from_transformers(folder) || exists(folder / kPreprocessorConfig, ignored));
}

// A HubName is "OWNER/MODEL", or "OWNER/MODEL@REVISION" with a branch, a tag or a commit.
struct HubName {
  std::string owner;
  std::string model;
  std::string revision = "main";

  static HubName parse(const std::string& text) {
    const std::size_t at = text.find('@');
    const std::vector<std::string> parts = split(text.substr(0, at), '/');
    const std::string revision = at == text.npos ? "main" : text.substr(at + 1);
    if (parts.size() != 2 || !std::ranges::all_of(parts, is_plain_name) ||
        !std::ranges::all_of(split(revision, '/'), is_plain_name)) {
      throw BadInput("'hf:{}' is not a name like hf:timm/resnet18.a1_in1k", printable(text));
    }
    return {parts[0], parts[1], revision};
  }

  // A revision like refs/pr/3 must be one part of a URL, and of a path.
  std::string escaped_revision() const { return join(split(revision, '/'), "%2F"); }
};

std::string hub_variable(const char* name) {
  return std::string(trim(environment(name).value_or("")));
}

// Hugging Face's own libraries keep the user's token and their downloads in this folder.
Path hugging_face_home() {
  if (!hub_variable("HF_HOME").empty()) return hub_variable("HF_HOME");
  if (!hub_variable("XDG_CACHE_HOME").empty())
    return Path(hub_variable("XDG_CACHE_HOME")) / "huggingface";
  return Path(hub_variable("HOME")) / ".cache/huggingface";
}

std::string hub_token() {
  std::string token = hub_variable("HF_TOKEN");
  if (token.empty())
    token = trim(read_text_if_readable(hugging_face_home() / "token").value_or(""));
  if (printable(token) != token) throw BadInput("the Hugging Face token must be one line of text");
  return token;
}

// Returns the folder in which those libraries would have this model.
Path hugging_face_snapshot(const HubName& name) {
  const std::string cache = hub_variable("HF_HUB_CACHE");
  const Path repository = (cache.empty() ? hugging_face_home() / "hub" : Path(cache)) /
                          fmt::format("models--{}--{}", name.owner, name.model);
  const std::optional<std::string> commit =
      read_text_if_readable(repository / "refs" / name.revision);
  return repository / "snapshots" / trim(commit.value_or(name.revision));
}

// A Download keeps its files in a folder of its own, and moves them into the cache once all are
// sound. So the cache never has half of a model, even if several processes fetch it at once.
class Download {
 public:
  Download(const HubName& name, Path folder)
      : folder_(std::move(folder)),
        drafts_(fmt::format("{}.{}-{}.part", folder_.string(), host_name(), getpid())) {
    std::string base = environment("HF_ENDPOINT").value_or("");
    while (base.ends_with('/')) base.pop_back();
    url_ = fmt::format("{}/{}/{}/resolve/{}/", base.empty() ? "https://huggingface.co" : base,
                       name.owner, name.model, name.escaped_revision());
    std::error_code error;
    remove_all(drafts_, error);
    create_directories(drafts_, error);
    if (error) {
      throw BadInput("cannot make {}: {}. Set $TRAINERD_CACHE to another folder", folder_.string(),
                     error.message());
    }
  }
  Download(const Download&) = delete;
  Download& operator=(const Download&) = delete;
  ~Download() {
    std::error_code ignored;
    remove_all(drafts_, ignored);
  }

  const Path& fetch_configs() {
    fetch_config(kModelConfig);
    try {
      if (config::is_from_transformers(drafts_)) fetch_config(kPreprocessorConfig);
    } catch (const NotFound&) {
      // An empty config tells later runs that the repository has none.
      write_atomically(drafts_ / kPreprocessorConfig, "{}");
    }
    return drafts_;
  }

  void fetch_weights() {
    for (const char* file : kWeightFiles) {
      try {
        fetch(file, kMaxWeightBytes);
      } catch (const NotFound&) {
        continue;
      }
      return check_weights(file);
    }
    throw Failure("{} has neither {} nor {}: the server answers 404 for both", url_,
                  kWeightFiles[0], kWeightFiles[1]);
  }

  // The config comes last, because it marks the folder as whole.
  void publish() const {
    create_directories(folder_);
    for (const Path& file : entries_of(drafts_)) {
      if (file.filename() != kModelConfig) fs::rename(file, folder_ / file.filename());
    }
    fs::rename(drafts_ / kModelConfig, folder_ / kModelConfig);
  }

 private:
  void fetch(const char* file, Index max_bytes) const try {
    download(url_ + file, drafts_ / file, max_bytes,
             "Check the name, or set $HF_ENDPOINT to a mirror", hub_token());
  } catch (const NotAllowed& refusal) {
    if (hub_token().empty()) throw Failure("{}. A private model needs $HF_TOKEN", refusal.what());
    throw Failure(
        "{}. The token in {} may have expired, or lack access to this model", refusal.what(),
        hub_variable("HF_TOKEN").empty() ? (hugging_face_home() / "token").string() : "$HF_TOKEN");
  }

  void fetch_config(const char* file) const {
    fetch(file, config::kMaxConfigBytes);
    if (!trim(read_text(drafts_ / file, config::kMaxConfigBytes)).starts_with('{'))
      throw Failure("the download from {}{} is not JSON", url_, file);
  }

  // A damaged safetensors file is the network's fault. A pickle may be refused for what it holds.
  void check_weights(const char* file) const {
    const Path draft = drafts_ / file;
    try {
      open_tensor_file(draft);
    } catch (const BadInput& error) {
      std::string message = error.what();
      if (const std::size_t at = message.find(draft.native()); at != message.npos)
        message.replace(at, draft.native().size(), url_ + file);
      if (file == kWeightFiles[0]) throw Failure("the download from {}", message);
      throw BadInput("{}", message);
    }
  }

  Path folder_;
  Path drafts_;
  std::string url_;
};

}  // namespace

std::optional<Path> weights_in_repository(const Path& folder) {
  for (const char* file : kWeightFiles) {
    std::error_code ignored;
    if (exists(folder / file, ignored)) return folder / file;
  }
  return std::nullopt;
}

bool is_named_as_in_repository(const Path& weights) {
  return std::ranges::count(kWeightFiles, weights.filename().native()) > 0;
}

Path fetch_from_hub(const std::string& name, const std::function<void(const Path&)>& read_config) {
  const HubName parsed = HubName::parse(name);
  Path folder = Path(cache_folder()) / "hub" / parsed.owner / parsed.model;
  if (parsed.revision != "main") folder += "@" + parsed.escaped_revision();
  if (const Path snapshot = hugging_face_snapshot(parsed);
      !is_whole(folder) && is_whole(snapshot)) {
    log_info(fmt::format("taking {} from {}", name, snapshot.string()));
    folder = snapshot;
  } else if (cache_folder().empty()) {
    throw BadInput("there is no home folder to download to. Set $TRAINERD_CACHE");
  }
  if (is_whole(folder)) {
    read_config(folder);
  } else if (is_among(lower_case(hub_variable("HF_HUB_OFFLINE")), {"1", "true", "yes", "on"})) {
    throw BadInput("hf:{} is in no cache, and $HF_HUB_OFFLINE forbids a download", name);
  } else {
    Download download(parsed, folder);
    read_config(download.fetch_configs());
    log_info(fmt::format("downloading {} into {}", name, folder.string()));
    download.fetch_weights();
    download.publish();
  }
  return weights_in_repository(folder).value_or(folder / kWeightFiles[0]);
}

}  // namespace trainerd::store
