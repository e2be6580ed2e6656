#include "daemon/store/public_datasets.h"

#include <openssl/evp.h>

#include <array>

#include "base/error.h"
#include "base/log.h"
#include "daemon/store/download.h"
#include "data/storage/stream.h"

namespace trainerd::store {
namespace {

namespace fs = std::filesystem;

constexpr Index kMaxBytes = 256 << 20;

struct RemoteFile {
  std::string_view set;
  const char* name;
  // Mirrors gzip the IDX files differently, so their hashes are of the unpacked content.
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

std::string default_url(const std::string& set) {
  if (set == "mnist") return "https://ossci-datasets.s3.amazonaws.com/mnist";
  if (set == "fashion-mnist") return "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com";
  if (set == "cifar10") return "https://www.cs.toronto.edu/~kriz";
  throw BadInput("`trainerd data fetch` takes mnist, fashion-mnist or cifar10{}",
                 set.empty() ? "" : fmt::format(", not '{}'", set));
}

bool has_expected_hash(const Path& path, const RemoteFile& remote) {
  File file = File::for_reading(path);
  Stream stream(StoredFile::of(file),
                remote.set == "cifar10" ? Stream::Compression::none : Stream::Compression::detect);
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  ensure(EVP_DigestInit_ex(hash.get(), EVP_sha256(), nullptr) == 1, "OpenSSL has SHA-256");
  for (std::string_view piece;
       !(piece = stream.peek(1 << 16)).empty() && stream.position() < kMaxBytes;) {
    EVP_DigestUpdate(hash.get(), piece.data(), piece.size());
    stream.skip(std::ssize(piece));
  }
  std::array<unsigned char, 32> digest{};
  EVP_DigestFinal_ex(hash.get(), digest.data(), nullptr);
  std::string text;
  for (const unsigned char byte : digest) text += fmt::format("{:02x}", byte);
  return text == remote.sha256 && stream.damage().empty();
}

void fetch_file(const RemoteFile& remote, const std::string& base_url, const Path& folder) {
  const Path path = folder / remote.name;
  const Path part = path.string() + ".part";
  std::error_code error;
  if (fs::exists(path, error)) {
    if (has_expected_hash(path, remote)) return;
    throw BadInput("{} is there already, and is not {}'s. Remove it, or choose another --data_dir",
                   path.string(), remote.set);
  }
  const std::string url = fmt::format("{}/{}", base_url, remote.name);
  // A partial file from an earlier attempt may be corrupt, so it earns a second try from the start.
  for (int tries = fs::exists(part, error) ? 2 : 1; tries > 0; --tries) {
    download(url, part, kMaxBytes, "Run the command again to resume, or try a --mirror");
    if (has_expected_hash(part, remote)) return fs::rename(part, path);
    fs::remove(part, error);
  }
  throw Failure("{} fails its checksum. Try another --mirror", url);
}

}  // namespace

Path fetch_dataset(const std::string& name, const Path& folder, const std::string& mirror) {
  std::string base_url = default_url(name);  // This also checks the name.
  if (!mirror.empty()) base_url = mirror;
  while (base_url.ends_with('/')) base_url.pop_back();
  if (!base_url.starts_with("http://") && !base_url.starts_with("https://") &&
      !base_url.starts_with("file://")) {
    throw BadInput("--mirror takes a URL that begins with http://, https:// or file://, not '{}'",
                   base_url);
  }
  const Path target = absolute_path(folder.empty() ? Path(name) : folder);
  std::error_code error;
  fs::create_directories(target, error);
  if (error) throw BadInput("cannot make {}: {}", target.string(), error.message());
  for (const RemoteFile& remote : kFiles) {
    if (remote.set == name) fetch_file(remote, base_url, target);
  }
  return target;
}

void fetch_mnist_if_absent(const Path& folder, const std::string& mirror) {
  constexpr Index kMnistFiles = 4;
  Index whole = 0;
  for (const Path& entry : entries_of(folder)) {
    const bool is_part = entry.extension() == ".part";
    const std::string name = is_part ? entry.stem() : entry.filename();
    if (std::ranges::count(kFiles, name, &RemoteFile::name) == 0) return;
    whole += is_part ? 0 : 1;
  }
  if (whole == kMnistFiles || is_regular_file(folder)) return;
  log_info(fmt::format("downloading MNIST into {}", folder.string()));
  fetch_dataset("mnist", folder, mirror);
}

}  // namespace trainerd::store
