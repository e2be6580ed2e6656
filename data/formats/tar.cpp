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

class Scanner {
 public:
  Scanner(Stream& stream, std::string_view name)
      : stem_(name.substr(0, name.find('.'))), reader_(stream, builder_) {}

  Scan run() && {
    while (const std::optional<TarReader::Member> member = reader_.next()) take(*member);
    sample_.is_cut =
        !builder_.scan.flaws.empty() && builder_.scan.flaws.back().what == "is cut short";
    end_sample();
    Scan& scan = builder_.scan;
    // Where labels are files, a folder is no label.
    for (const Index id : labels_from_folders_) {
      if (has_label_files_ || scan.format == Scan::Format::cifar) scan.labels[id].name.clear();
    }
    return std::move(scan);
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
    } else {
      take_image(member, name, field.find('.') == std::string::npos);
    }
  }

  void take_batch(const TarReader::Member& member, std::string_view name) {
    Stream batch({member.bytes.size(), [&](Range bytes) { return reader_.read(bytes.size()); }},
                 Stream::Packing::none);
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
    if (sample_.is_cut && (images.empty() || (!sample_.label && has_label_files_))) return;
    if (!sample_.label) {
      for (const Sample::Image& image : images) {
        builder_.add_image(label_from_folders(), image.bytes, image.checksum);
        labels_from_folders_.insert(static_cast<Index>(builder_.scan.records.back().label));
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

  // A class may well be called "train", but hardly "val" or "test".
  Label label_from_folders() const {
    std::vector<std::string> folders = sample_.folders;
    if (!folders.empty() && folders.back() == "images") folders.pop_back();
    const std::string name = folders.empty() ? stem_ : folders.back();
    if (split_called(name) > Split::training) return {.split = split_called(name)};
    if (!folders.empty()) folders.pop_back();
    return {.name = as_utf8(name), .split = split_of(folders)};
  }

  std::string stem_;
  ScanBuilder builder_{Scan::Format::tar};
  TarReader reader_;
  Sample sample_;
  std::set<Index> labels_from_folders_;
  bool has_label_files_ = false;
};

}  // namespace

Scan scan_tar(Stream& stream, std::string_view name) { return Scanner(stream, name).run(); }

}  // namespace trainerd
