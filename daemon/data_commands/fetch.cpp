#include <openssl/evp.h>

#include <array>

#include "base/log.h"
#include "base/text.h"
#include "daemon/data_commands/commands.h"
#include "daemon/data_commands/download.h"
#include "daemon/report/console.h"
#include "data/storage/stream.h"

namespace trainerd {
namespace {

namespace fs = std::filesystem;

constexpr Index kMostBytes = 256 << 20;

struct RemoteFile {
  std::string_view set;
  const char* name;
  // Mirrors gzip the IDX files in their own ways, so the sums of those are of the content.
  const char* sha256;
};

constexpr auto kFiles = std::to_array<RemoteFile>({
    {"mnist", "train-images-idx3-ubyte.gz",
     "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db"},
    {"mnist", "train-labels-idx1-ubyte.gz",
     "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5"},
    {"mnist", "t10k-images-idx3-ubyte.gz",
     "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7"},
    {"mnist", "t10k-labels-idx1-ubyte.gz",
     "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2"},
    {"fashion-mnist", "train-images-idx3-ubyte.gz",
     "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888"},
    {"fashion-mnist", "train-labels-idx1-ubyte.gz",
     "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9"},
    {"fashion-mnist", "t10k-images-idx3-ubyte.gz",
     "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b"},
    {"fashion-mnist", "t10k-labels-idx1-ubyte.gz",
     "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34"},
    {"cifar10", "cifar-10-binary.tar.gz",
     "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"},
});

std::string home_of(const std::string& set) {
  if (set == "mnist") return "https://ossci-datasets.s3.amazonaws.com/mnist";
  if (set == "fashion-mnist") return "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com";
  if (set == "cifar10") return "https://www.cs.toronto.edu/~kriz";
  throw BadInput("`trainerd data fetch` takes mnist, fashion-mnist or cifar10{}",
                 set.empty() ? "" : fmt::format(", not '{}'", set));
}

bool is_sound(const Path& path, const RemoteFile& remote) {
  File file = File::for_reading(path);
  Stream stream(StoredFile::of(file),
                remote.set == "cifar10" ? Stream::Packing::none : Stream::Packing::by_content);
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  ensure(EVP_DigestInit_ex(hash.get(), EVP_sha256(), nullptr) == 1, "OpenSSL has SHA-256");
  for (std::string_view piece;
       !(piece = stream.peek(1 << 16)).empty() && stream.position() < kMostBytes;) {
    EVP_DigestUpdate(hash.get(), piece.data(), piece.size());
    stream.skip(std::ssize(piece));
  }
  std::array<unsigned char, 32> digest{};
  EVP_DigestFinal_ex(hash.get(), digest.data(), nullptr);
  std::string text;
  for (const unsigned char byte : digest) text += fmt::format("{:02x}", byte);
  return text == remote.sha256 && stream.damage().empty();
}

void fetch_file(const RemoteFile& remote, const std::string& home, const Path& folder) {
  const Path path = folder / remote.name;
  const Path part = path.string() + ".part";
  std::error_code error;
  if (fs::exists(path, error)) {
    if (is_sound(path, remote)) return;
    throw BadInput("{} is there already, and is not {}'s. Remove it, or choose another --data_dir",
                   path.string(), remote.set);
  }
  const std::string url = fmt::format("{}/{}", home, remote.name);
  // What an earlier attempt left may be the fault, so that gets a second try from the start.
  for (int tries = fs::exists(part, error) ? 2 : 1; tries > 0; --tries) {
    download(url, part, kMostBytes,
             "--mirror names another place, and the same command goes on from here");
    if (is_sound(part, remote)) return fs::rename(part, path);
    fs::remove(part, error);
  }
  throw Failure("{} fails its checksum. --mirror names another place", url);
}

Path fetch_set(const std::string& name, const Settings& given) {
  std::string home = home_of(name);
  if (given.has("mirror")) home = given.text("mirror");
  while (home.ends_with('/')) home.pop_back();
  if (!home.starts_with("http://") && !home.starts_with("https://") &&
      !home.starts_with("file://")) {
    throw BadInput("--mirror takes a URL that begins with http://, https:// or file://, not '{}'",
                   home);
  }
  const Path folder = absolute_path(given.has("data_dir") ? given.text("data_dir") : name);
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) throw BadInput("cannot make {}: {}", folder.string(), error.message());
  for (const RemoteFile& remote : kFiles) {
    if (remote.set == name) fetch_file(remote, home, folder);
  }
  return folder;
}

}  // namespace

void fetch_data(const std::string& name, const Settings& given) {
  print_now(fmt::format("{} is in {}\n", name, fetch_set(name, given).string()));
}

void fetch_mnist_if_absent(const Settings& settings) {
  constexpr Index kMnistFiles = 4;
  const Path folder = settings.text("data_dir");
  Index whole = 0;
  for (const Path& entry : entries_of(folder)) {
    const bool is_part = entry.extension() == ".part";
    const std::string name = is_part ? entry.stem() : entry.filename();
    if (std::ranges::count(kFiles, name, &RemoteFile::name) == 0) return;
    whole += is_part ? 0 : 1;
  }
  if (whole == kMnistFiles || is_regular_file(folder)) return;
  log_info(fmt::format("downloading MNIST into {}", folder.string()));
  fetch_set("mnist", settings);
}

}  // namespace trainerd
