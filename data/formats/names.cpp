#include "data/formats/names.h"

#include <array>

#include "base/text.h"

namespace trainerd::inline data {

Split split_from_word(std::string_view word) {
  const std::string lower = lower_case(word);
  if (is_among(lower, {"train", "training"})) return Split::training;
  if (is_among(lower, {"val", "valid", "validation", "eval"})) return Split::validation;
  return is_among(lower, {"test", "testing", "t10k"}) ? Split::test : Split::unnamed;
}

namespace {

// A word ends at anything but a letter, and where a capital follows a small letter.
std::vector<std::string> words_in(std::string_view name) {
  const auto is_small = [](char c) { return c >= 'a' && c <= 'z'; };
  std::string spaced;
  for (const char c : name) {
    const bool is_capital = c >= 'A' && c <= 'Z';
    if (is_capital && !spaced.empty() && is_small(spaced.back())) spaced += ' ';
    spaced += is_capital || is_small(c) ? c : ' ';
  }
  std::vector<std::string> words = split(lower_case(spaced), ' ');
  std::erase(words, "");
  return words;
}

// "trainset" and "testimages" name splits, but "trainer" and "testudo" do not.
Split split_from_compound(std::string word) {
  for (const std::string_view ending : {"set", "data", "images", "labels", "list"}) {
    if (word.ends_with(ending)) word.resize(word.size() - ending.size());
  }
  return word == "trainval" ? Split::training : split_from_word(word);
}

std::vector<Split> splits_named_in(std::string_view name) {
  std::vector<Split> splits;
  Split last = Split::unnamed;
  for (const std::string& word : words_in(name)) {
    const Split named = split_from_compound(word);
    const bool ends_train_val = last == Split::training && word == "val";
    if (named != Split::unnamed && !ends_train_val) splits.push_back(named);
    last = named;
  }
  return splits;
}

}  // namespace

Split split_from_name(std::string_view name) {
  const std::vector<Split> splits = splits_named_in(name);
  return splits.empty() ? Split::unnamed : splits.back();
}

Split split_of_table(const Path& file) {
  // A list of the partitions has the images of all splits, whatever else its name says.
  if (letters_of(file.stem().native()).ends_with("partition")) return Split::unnamed;
  const std::vector<Split> splits = splits_named_in(file.filename().native());
  const auto has = [&](Split split) { return std::ranges::count(splits, split) > 0; };
  if (has(Split::training)) return has(Split::test) ? Split::unnamed : Split::training;
  if (!splits.empty()) return splits.back();
  return file.has_parent_path() ? split_of_table(file.parent_path()) : Split::unnamed;
}

bool is_named_like_image_folder(std::string_view name) {
  const std::string letters = letters_of(name);
  return is_among(letters, {"images", "image", "imgs", "img", "jpegimages"}) ||
         letters.ends_with("imagespart");
}

bool is_named_like_mask_folder(std::string_view name) {
  std::vector<std::string> words = words_in(name);
  std::erase_if(words, [](const auto& word) { return split_from_word(word) != Split::unnamed; });
  return is_among(join(words, ""), {"masks", "mask", "trimaps", "annotations", "labels", "gt",
                                    "groundtruth", "segmentation", "segmentations"});
}

std::string letters_of(std::string_view name) {
  std::string letters = lower_case(name);
  std::erase_if(letters, [](char c) { return c < 'a' || c > 'z'; });
  return letters;
}

std::string extension_of(std::string_view name) {
  const std::size_t dot = name.find_last_of("./");
  return dot == std::string_view::npos || name[dot] == '/' ? "" : lower_case(name.substr(dot + 1));
}

bool is_named_like_image(std::string_view name) {
  return is_among(extension_of(name), {"jpeg", "jpg", "png", "jpe", "jfif", "webp", "gif", "bmp",
                                       "tif", "tiff", "heic", "avif", "ppm", "pgm"});
}

bool is_named_like_table(std::string_view name) {
  return is_among(extension_of(name), {"csv", "tsv", "txt", "jsonl"});
}

bool is_named_like_foreign_table(std::string_view name) {
  const std::string extension = extension_of(name);
  if (is_among(extension, {"xlsx", "xls", "ods", "parquet"})) return true;
  if (!is_among(extension, {"json", "mat", "xml"})) return false;
  const std::string letters = letters_of(name);
  return split_from_name(name) != Split::unnamed ||
         std::ranges::any_of(std::array{"label", "annotation", "metadata", "split", "setid"},
                             [&](const char* word) { return letters.find(word) != letters.npos; });
}

bool is_named_like_predictions(std::string_view name) {
  return std::ranges::any_of(words_in(name), [](const std::string& word) {
    return word.find("submission") != std::string::npos ||
           is_among(word, {"prediction", "predictions", "predicted", "pred", "preds"});
  });
}

bool is_named_like_tar(std::string_view name) {
  return is_among(extension_of(name), {"tar", "tgz"}) || lower_case(name).ends_with(".tar.gz");
}

bool is_named_like_shard(std::string_view name) {
  const std::string lower = lower_case(name);
  return is_named_like_tar(name) || lower.find(".tfrec") != std::string::npos ||
         lower.find("-of-0") != std::string::npos;
}

bool is_named_like_sidecar(std::string_view name) {
  return is_named_like_table(name) || name.ends_with('~') ||
         is_among(extension_of(name),
                  {"json", "xml",  "md",      "html",       "yaml",       "yml",    "log",
                   "py",   "sh",   "ipynb",   "mat",        "md5",        "sha256", "sha1",
                   "lock", "idx",  "index",   "cls",        "tmp",        "aria2",  "bak",
                   "orig", "part", "partial", "crdownload", "incomplete", "nef",    "cr2",
                   "dng",  "arw",  "orf",     "pef",        "rw2"});
}

}  // namespace trainerd::inline data
