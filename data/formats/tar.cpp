#include <map>
#include <set>

#include "base/checksum.h"
#include "base/encoding.h"
#include "base/json.h"
#include "base/text.h"
#include "data/formats/shard.h"
#include "data/formats/tar_reader.h"
#include "data/image/decode.h"

namespace trainerd {
namespace {

constexpr Index kPieceBytes = 1 << 20;

// WebDataset's samples are adjacent members whose paths agree up to the name's first dot.
struct Sample {
  struct Image {
    Range bytes;
    std::uint32_t checksum;
    bool has_plain_field;  // As "jpg" has, and "mask.png" has not.
  };

  std::string key;
  std::vector<std::string> folders;
  Index offset = 0;
  std::vector<Image> images{};
  std::optional<Label> label{};
  bool is_cut = false;
};

std::optional<Label> label_in_json(std::string_view text) {
  const auto fields = parse_json_object(text);
  const auto found = fields.find("label");
  if (found == fields.end()) return std::nullopt;
  return Label::of(
      std::visit([](const auto& value) { return fmt::format("{}", value); }, found->second));
}

// "n01440764" may be a class. "train-000017" and "00017" are shards.
bool could_be_class(std::string_view stem) {
  const std::size_t digits = stem.size() - (stem.find_last_not_of("0123456789") + 1);
  if (digits == stem.size()) return digits < 5;
  if (digits >= 4 && stem[stem.size() - digits - 1] == '-') return false;
  return split_in(stem) == Split::unnamed || lower_case(stem) == "train";
}

// Where images lie: their split, and the folders below its own.
using Place = std::pair<Split, std::vector<std::string>>;

// A class may well be called "train", but hardly "val" or "test".
Place place_of(std::vector<std::string> folders) {
  std::erase(folders, "images");
  for (auto folder = folders.begin(); folder != folders.end(); ++folder) {
    const Split split = split_called(*folder);
    if (split == Split::unnamed || (split == Split::training && folder + 1 == folders.end()))
      continue;
    return {split, {folder + 1, folders.end()}};
  }
  return {Split::unnamed, folders};
}

// The first depth at which a split's folders differ is that of its classes.
std::optional<std::size_t> depth_of_classes(const std::map<Place, Index>& places, Split split) {
  for (std::size_t depth = 0;; ++depth) {
    std::set<std::string_view> names;
    for (const auto& [place, label] : places) {
      if (place.first == split && depth < place.second.size()) names.insert(place.second[depth]);
    }
    if (names.size() != 1) return names.empty() ? std::nullopt : std::optional(depth);
  }
}

class Scanner {
 public:
  Scanner(Stream& stream, std::string_view name, bool is_inner)
      : stem_(name.substr(0, name.find('.'))), is_inner_(is_inner), reader_(stream, builder_) {}

  Scan run() && {
    while (const std::optional<TarReader::Member> member = reader_.next()) take(*member);
    sample_.is_cut =
        !builder_.scan.flaws.empty() && builder_.scan.flaws.back().what == "is cut short";
    end_sample();
    label_places();
    return std::move(builder_.scan);
  }

 private:
  void take(const TarReader::Member& member) {
    std::vector<std::string> folders = split(member.path, '/');
    std::erase_if(folders, [](const std::string& part) { return part.empty() || part == "."; });
    if (folders.empty() || std::any_of(folders.begin(), folders.end(), is_litter)) return;
    const std::string name = folders.back();
    folders.pop_back();
    const std::size_t dot = std::min(name.find('.'), name.size());
    const std::string key = join(folders, "/") + "/" + name.substr(0, dot);
    if (key != sample_.key) {
      end_sample();
      sample_ = {key, folders, member.bytes.begin};
    }
    const std::string field = lower_case(name.substr(std::min(dot + 1, name.size())));
    const auto text = [&] { return reader_.read(std::min(member.bytes.size(), kPieceBytes)); };
    if (is_among(field, {"cls", "cls.txt", "class", "label"})) {
      sample_.label = Label::of(plain_text(text()).value_or(""));
    } else if (field == "json") {
      if (!sample_.label) sample_.label = label_in_json(text());
    } else if (is_class_list(name)) {
      builder_.scan.class_names = class_list(text());
    } else if (field == "bin") {
      take_batch(member, name);
    } else if (extension_of(name) == "tar" && !is_inner_) {
      take_tar(member, name);
    } else {
      take_image(member, name, field.find('.') == std::string::npos);
    }
  }

  StoredFile content_of(const TarReader::Member& member) {
    return {member.bytes.size(), [this](Range bytes) { return reader_.read(bytes.size()); }};
  }

  // ImageNet comes as one tar with a tar for each class.
  void take_tar(const TarReader::Member& member, std::string_view name) {
    Stream stream(content_of(member), Stream::Packing::none);
    const Scan inner = Scanner(stream, name, true).run();
    const Split split = split_in(join(sample_.folders, "/"));
    for (const Record& record : inner.records) {
      Label label = inner.labels[record.label];
      if (label.split == Split::unnamed) label.split = split;
      if (label.split == Split::unnamed && label.number) label.split = split_in(name);
      const Index begin = member.bytes.begin + static_cast<Index>(record.offset);
      builder_.add_image(label, {begin, begin + record.size}, record.checksum);
    }
    for (const Flaw& flaw : inner.flaws) {
      builder_.add_flaw(member.bytes.begin,
                        fmt::format("has {}, which at {} {}", name, flaw.place, flaw.what));
    }
  }

  void take_batch(const TarReader::Member& member, std::string_view name) {
    Stream batch(content_of(member), Stream::Packing::none);
    const Split split = split_in(name);
    scan_cifar(batch, member.bytes.begin, split == Split::unnamed ? Split::training : split,
               builder_);
  }

  void take_image(const TarReader::Member& member, std::string_view name, bool has_plain_field) {
    const Index size = member.bytes.size();
    std::string piece = reader_.read(std::min(size, kPieceBytes));
    if (!is_jpeg(piece) && !is_png(piece) && !is_named_like_image(name)) return;
    if (size > kMostImageBytes) {
      return builder_.add_flaw(member.bytes.begin,
                               fmt::format("has {}, and an image's limit is {}", format_bytes(size),
                                           format_bytes(kMostImageBytes)));
    }
    std::uint32_t checksum = 0;
    Index seen = 0;
    for (; !piece.empty(); piece = reader_.read(std::min(size - seen, kPieceBytes))) {
      checksum = crc32c(bytes_of(piece), checksum);
      seen += std::ssize(piece);
    }
    if (seen == size) sample_.images.push_back({member.bytes, checksum, has_plain_field});
  }

  void end_sample() {
    std::vector<Sample::Image>& images = sample_.images;
    const bool may_lack_label = has_label_files_ || builder_.scan.records.empty();
    if (sample_.is_cut && (images.empty() || (!sample_.label && may_lack_label))) return;
    if (!sample_.label) {
      for (const Sample::Image& image : images) {
        // No other label has a slash in front, and `label_places` replaces it.
        const Place place = place_of(sample_.folders);
        builder_.add_image(
            {.name = fmt::format("/{}", join(place.second, "/")), .split = place.first},
            image.bytes, image.checksum);
        places_.emplace(place, static_cast<Index>(builder_.scan.records.back().label));
      }
      return;
    }
    if (images.empty()) return builder_.add_flaw(sample_.offset, "has a label but no image");
    has_label_files_ = true;
    const auto plain = std::find_if(images.begin(), images.end(), [](const Sample::Image& image) {
      return image.has_plain_field;
    });
    const Sample::Image& image = plain != images.end() ? *plain : images.front();
    sample_.label->split = split_of(sample_.folders);
    builder_.add_image(*sample_.label, image.bytes, image.checksum);
  }

  static Split split_of(const std::vector<std::string>& folders) {
    for (const std::string& folder : folders) {
      if (split_called(folder) != Split::unnamed) return split_called(folder);
    }
    return Split::unnamed;
  }

  // Where labels are files, a folder is no label.
  void label_places() {
    const bool has_own_labels = has_label_files_ || builder_.scan.format == Scan::Format::cifar;
    std::map<Split, std::optional<std::size_t>> depths;
    for (const auto& [place, label] : places_) {
      const auto& [split, folders] = place;
      if (!depths.contains(split)) depths[split] = depth_of_classes(places_, split);
      const std::size_t depth = depths[split].value_or(folders.size() - 1);
      std::string name = depth < folders.size() ? folders[depth] : "";
      if (places_.size() == 1 && place == Place() && could_be_class(stem_)) name = stem_;
      builder_.scan.labels[label].name = has_own_labels ? "" : as_utf8(name);
    }
  }

  std::string stem_;
  bool is_inner_;
  ScanBuilder builder_{Scan::Format::tar};
  TarReader reader_;
  Sample sample_;
  std::map<Place, Index> places_;  // Of images with no label file, and their labels' ids.
  bool has_label_files_ = false;
};

}  // namespace

Scan scan_tar(Stream& stream, std::string_view name) { return Scanner(stream, name, false).run(); }

}  // namespace trainerd
