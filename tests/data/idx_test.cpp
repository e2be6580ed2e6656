#include "data/formats/idx.h"

#include "data/discovery/open.h"
#include "tests/data/files.h"
#include "tests/support/catch.h"
#include "tests/support/scratch.h"

namespace trainerd {
namespace {

constexpr Index kCount = 600;
const IdxOptions kOptions{.max_bytes = 1 << 20};
constexpr const char* kImageFile = "train-images-idx3-ubyte";
constexpr const char* kLabelFile = "train-labels-idx1-ubyte";

std::string idx(std::initializer_list<Index> dims, int modulus) {
  std::string bytes{0, 0, 8, static_cast<char>(dims.size())};
  Index size = 1;
  for (const Index dim : dims) {
    for (int shift = 24; shift >= 0; shift -= 8) bytes += static_cast<char>(dim >> shift);
    size *= dim;
  }
  for (Index i = 0; i < size; ++i) bytes += static_cast<char>(i % modulus);
  return bytes;
}

std::string images() { return idx({kCount, 2, 3}, 251); }
std::string labels() { return idx({kCount}, 10); }

Data open_idx(const Path& place, const IdxOptions& options) {
  return open_data(
      {.path = place, .classes = options.classes, .max_in_memory_bytes = options.max_bytes});
}

std::string refusal(const std::string& image_bytes, const std::string& label_bytes,
                    const IdxOptions& options = kOptions) {
  const Scratch folder;
  folder.write(kImageFile, image_bytes);
  folder.write(kLabelFile, label_bytes);
  return message_of([&] { open_idx(folder.path(), options); });
}

}  // namespace

TEST_CASE("IDX files are found under the names that people have") {
  const std::vector<std::pair<std::string, std::string>> layouts{
      {kImageFile, kLabelFile},
      {"train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"},
      {"train-images.idx3-ubyte", "train-labels.idx1-ubyte"},
      {"TRAIN_IMAGES.IDX", "train_labels.idx.gz"},
      {"MNIST/raw/train-images-idx3-ubyte", "MNIST/raw/train-labels-idx1-ubyte"},
      {"emnist-digits-train-images-idx3-ubyte.gz", "emnist-digits-train-labels-idx1-ubyte.gz"},
      {"train-images-idx3-ubyte/train-images.idx3-ubyte",
       "train-labels-idx1-ubyte/train-labels.idx1-ubyte"},
      {"train/train-images-idx3-ubyte", "train/train-labels-idx1-ubyte"}};
  std::string fingerprint;
  for (const auto& names : layouts) {
    // A browser may have unpacked a file and kept its name, so the content has to tell.
    for (const bool packed : {false, true}) {
      INFO(names.first << ", packed: " << packed);
      const Scratch folder;
      folder.write(names.first, packed ? gzipped(images()) : images());
      folder.write(names.second, packed ? gzipped(labels()) : labels());
      folder.write("._train-images-idx3-ubyte", "a resource fork");
      folder.write("train-images-idx3-ubyte.gz.md5", "a checksum");
      const Data data = open_idx(folder.path(), kOptions);
      CHECK(read_one(*data.training, 2).bytes == std::string{12, 13, 14, 15, 16, 17});
      CHECK(data.training->label(13) == 3);
      CHECK(data.classes.size() == 10);
      CHECK(!data.validation);
      if (fingerprint.empty()) fingerprint = data.fingerprint;
      CHECK(data.fingerprint == fingerprint);
    }
  }
}

TEST_CASE("of several IDX sets none is guessed but one can be named") {
  const Scratch folder;
  for (const std::string prefix : {"digits-", "letters-"}) {
    folder.write(prefix + kImageFile, images());
    folder.write(prefix + kLabelFile, idx({kCount}, prefix == "digits-" ? 10 : 26));
  }
  CHECK_SAYS(message_of([&] { open_idx(folder.path(), kOptions); }), "holds 2 datasets");
  const Path named = folder.path() / "letters-train-labels-idx1-ubyte";
  CHECK(open_idx(named, kOptions).classes.size() == 26);
}

TEST_CASE("an IDX file that is cut anywhere is refused") {
  for (const std::string& whole : {images(), gzipped(images())}) {
    for (std::size_t length = 0; length < whole.size(); length += length < 40 ? 1 : 97) {
      CHECK_SAYS(refusal(whole.substr(0, length), labels()), "is truncated");
    }
    CHECK_SAYS(refusal(whole.substr(0, whole.size() - 1), labels()), "is truncated");
  }
}

TEST_CASE("what is wrong with an IDX file is named") {
  const std::string page = "\n<!DOCTYPE html><title>403</title>";
  const std::string packed = gzipped(images());
  CHECK_SAYS(refusal(page, labels()), "HTML");
  CHECK_SAYS(refusal(gzipped(page), labels()), "HTML");
  CHECK_SAYS(refusal(gzipped(packed), labels()), "gzipped twice");
  CHECK_SAYS(refusal(with_byte(packed, packed.size() - 6, ~packed[packed.size() - 6]), labels()),
             "damaged");
  CHECK_SAYS(refusal(images() + "x", labels()), "too long");
  CHECK_SAYS(refusal(with_byte(images(), 2, 0x0D), labels()), "type 0x0d");
  CHECK_SAYS(refusal(with_byte(with_byte(images(), 4, 0xFF), 8, 0xFF), labels()), "truncated");
  CHECK_SAYS(refusal(images(), idx({kCount - 1}, 10)), "has 600 images, but");
  CHECK_SAYS(refusal(labels(), images()), "has the shape [600]");
  CHECK_SAYS(refusal(idx({0, 2, 3}, 1), idx({0}, 1)), "has the shape [0, 2, 3]");
  CHECK_SAYS(refusal(images(), labels(), {.max_bytes = 1000}), "needs 3.5 KiB of memory");
}

TEST_CASE("a stray label is out of range unless the classes are stated") {
  for (const int stray : {10, 12, 255}) {
    const std::string spoiled = with_byte(labels(), 8 + 77, stray);
    CHECK_SAYS(refusal(images(), spoiled), fmt::format("label {} of sample 77 (offset 85)", stray));
    CHECK(refusal(images(), spoiled, {256, 1 << 20}) == "nothing was thrown");
  }
  CHECK_SAYS(refusal(images(), labels(), {9, 1 << 20}), "the classes are 0 to 8");
}

TEST_CASE("validation data must go with the training data") {
  const Scratch folder;
  folder.write(kImageFile, images());
  folder.write(kLabelFile, labels());
  const auto verdict = [&] { return message_of([&] { open_idx(folder.path(), kOptions); }); };
  folder.write("t10k-images-idx3-ubyte", idx({20, 3, 2}, 7));
  CHECK_SAYS(verdict(), "has no labels beside it");
  folder.write("t10k-labels-idx1-ubyte", idx({20}, 11));
  CHECK_SAYS(verdict(), "label 10 of sample 10");
  folder.write("t10k-labels-idx1-ubyte", idx({20}, 10));
  CHECK_SAYS(verdict(), "has images of 3x2x1");
}

}  // namespace trainerd
