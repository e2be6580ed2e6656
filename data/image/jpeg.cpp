#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <optional>
// clang-format off: jpeglib.h needs FILE, and jerror.h needs jpeglib.h.
#include <jerror.h>
#include <jpeglib.h>
// clang-format on

#include "data/image/codec.h"
#include "data/image/huffman.h"

namespace trainerd {
namespace {

constexpr int kMostScans = 200;  // Each is a pass over the image, and real files have about ten.
constexpr int kExifMarker = JPEG_APP0 + 1;

// libjpeg has unwind tables, and keeps what it allocates in pools that its `destroy` frees.
[[noreturn]] void throw_error(j_common_ptr codec) {
  std::array<char, JMSG_LENGTH_MAX> text{};
  codec->err->format_message(codec, text.data());
  throw BadRecord("is a damaged JPEG ({})", text.data());
}

// libjpeg only warns of lost data, and paints grey. Its other warnings are about harmless quirks.
void on_message(j_common_ptr codec, int level) {
  if (level >= 0) return;
  const auto& decoder = *reinterpret_cast<j_decompress_ptr>(codec);
  switch (codec->err->msg_code) {
    case JWRN_JPEG_EOF:
      // A baseline file that lacks only its closing marker is whole. If not, HIT_MARKER follows.
      if (!decoder.progressive_mode && !decoder.arith_code) return;
      throw BadRecord("is a JPEG that is cut short");
    case JWRN_HIT_MARKER:
      throw BadRecord("is a JPEG whose data ends early");
    case JWRN_HUFF_BAD_CODE:
    case JWRN_MUST_RESYNC:
      throw_error(codec);
    default:
      return;
  }
}

void limit_scans(j_common_ptr codec) {
  if (reinterpret_cast<j_decompress_ptr>(codec)->input_scan_number <= kMostScans) return;
  throw BadRecord("is a JPEG of more than {} scans", kMostScans);
}

jpeg_error_mgr* throwing(jpeg_error_mgr& errors) {
  jpeg_std_error(&errors);
  errors.error_exit = throw_error;
  errors.emit_message = on_message;
  return &errors;
}

// libjpeg calls its entropy decoder through a table, which a private header declares. It has begun
// like this since release 6b.
struct EntropyMethods {
  void (*start_pass)(j_decompress_ptr);
  boolean (*decode_mcu)(j_decompress_ptr, JBLOCKROW*);
};
static_assert(LIBJPEG_TURBO_VERSION_NUMBER < 4'000'000, "compare EntropyMethods with jpegint.h");

class JpegReader final : public ImageReader {
 public:
  JpegReader(std::string_view bytes, Huffman huffman) : bytes_(bytes), huffman_(huffman) {
    codec_.err = throwing(errors_);
    jpeg_create_decompress(&codec_);
    codec_.progress = &progress_;
  }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;
  ~JpegReader() override { jpeg_destroy_decompress(&codec_); }

  void read_header() {
    jpeg_mem_src(&codec_, reinterpret_cast<const unsigned char*>(bytes_.data()), bytes_.size());
    jpeg_save_markers(&codec_, kExifMarker, 0xFFFF);
    jpeg_read_header(&codec_, TRUE);
    for (auto* at = codec_.marker_list; at != nullptr && orientation_ == 1; at = at->next) {
      orientation_ = exif_orientation({reinterpret_cast<const char*>(at->data), at->data_length});
    }
  }

  ImageShape shape() const override {
    return {codec_.num_components == 1 ? 1 : 3, codec_.image_height, codec_.image_width};
  }
  int orientation() const override { return orientation_; }
  bool is_plain_jpeg() const override {
    return orientation_ == 1 && !codec_.progressive_mode && !codec_.arith_code &&
           (codec_.jpeg_color_space == JCS_YCbCr || codec_.jpeg_color_space == JCS_GRAYSCALE);
  }
  Index most_shrink() const override { return DCTSIZE; }

  void read(Index shrink, Range columns, Range rows, Index channels, Patch& patch) override {
    const bool has_inks = codec_.num_components == 4;
    codec_.out_color_space = has_inks ? JCS_CMYK : channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    codec_.scale_denom = shrink;
    jpeg_start_decompress(&codec_);
    if (suits_our_huffman()) take_over_huffman();
    columns = narrow_to(columns);
    // Whether a cut file is refused must not depend on the crop.
    if (!has_jpeg_end(bytes_)) rows.end = codec_.output_height;
    if (rows.begin > 0) jpeg_skip_scanlines(&codec_, rows.begin);

    patch.cover(columns, rows, has_inks ? 4 : channels);
    std::vector<JSAMPROW> lines(rows.size());
    for (Index y = 0; y < rows.size(); ++y) lines[y] = patch.row(y);
    for (Index y = 0; y < rows.size();) {
      const Index count = jpeg_read_scanlines(&codec_, &lines[y], rows.size() - y);
      if (count == 0) throw BadRecord("is a JPEG that lacks rows");
      y += count;
    }
    if (has_inks) mix_inks(channels, patch);
  }

 private:
  bool suits_our_huffman() {
    constexpr std::size_t kLeastBytes = 8192;  // Or the tables would cost more than they save.
    if (codec_.arith_code || jpeg_has_multiple_scans(&codec_)) return false;
    return huffman_ == Huffman::ours ||
           (huffman_ == Huffman::faster && bytes_.size() > kLeastBytes);
  }

  // libjpeg has checked the scan's header, and has read nothing after it.
  void take_over_huffman() {
    const auto table = [&](const JHUFF_TBL* source, bool is_ac) {
      const auto counts = std::span(source->bits).subspan<1>();
      return &tables_.try_emplace(source, counts, source->huffval, is_ac).first->second;
    };
    std::vector<HuffmanScan::Block> blocks;
    for (const int member : std::span(codec_.MCU_membership, codec_.blocks_in_MCU)) {
      const jpeg_component_info& component = *codec_.cur_comp_info[member];
      blocks.push_back({table(codec_.dc_huff_tbl_ptrs[component.dc_tbl_no], false),
                        table(codec_.ac_huff_tbl_ptrs[component.ac_tbl_no], true), member});
    }
    const std::string_view data(reinterpret_cast<const char*>(codec_.src->next_input_byte),
                                codec_.src->bytes_in_buffer);
    codec_.client_data = &scan_.emplace(data, std::move(blocks), codec_.restart_interval);
    reinterpret_cast<EntropyMethods*>(codec_.entropy)->decode_mcu = [](j_decompress_ptr codec,
                                                                       JBLOCKROW* unit) -> boolean {
      static_cast<HuffmanScan*>(codec->client_data)->read_unit(unit);
      return TRUE;
    };
  }

  // With a margin, since colours are interpolated from their neighbours.
  Range narrow_to(Range columns) {
    constexpr Index kMargin = 2;
    constexpr Index kLeastSaving = 32;
    const Index width = codec_.output_width;
    if (width - columns.size() < kLeastSaving || columns.size() < kLeastSaving) return {0, width};
    JDIMENSION first = std::max<Index>(columns.begin - kMargin, 0);
    JDIMENSION count = std::min(columns.end + kMargin, width) - first;
    jpeg_crop_scanline(&codec_, &first, &count);
    return {first, first + count};
  }

  // Adobe's files store how much of the paper an ink leaves bare.
  void mix_inks(Index channels, Patch& patch) const {
    const int inversion = codec_.saw_Adobe_marker ? 0 : 0xFF;
    const std::uint8_t* from = patch.row(0);
    std::uint8_t* to = patch.row(0);
    for (Index i = 0; i < patch.rows.size() * patch.columns.size(); ++i, from += 4) {
      std::array<std::uint8_t, 3> colour{};
      for (int c = 0; c < 3; ++c) {
        colour[c] = ((from[c] ^ inversion) * (from[3] ^ inversion) + 127) / 255;
      }
      if (channels == 1) colour[0] = luma(colour[0], colour[1], colour[2]);
      to = std::copy_n(colour.begin(), channels, to);
    }
    patch.channels = channels;
  }

  std::string_view bytes_;
  Huffman huffman_;
  std::map<const JHUFF_TBL*, HuffmanTable> tables_;
  std::optional<HuffmanScan> scan_;
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{limit_scans, 0, 0, 0, 0};
  jpeg_decompress_struct codec_{};
  int orientation_ = 1;
};

}  // namespace

bool is_jpeg(std::string_view bytes) { return bytes.starts_with("\xFF\xD8\xFF"); }
bool has_jpeg_end(std::string_view bytes) { return bytes.ends_with("\xFF\xD9"); }

std::unique_ptr<ImageReader> open_jpeg(std::string_view bytes, Huffman huffman) {
  auto reader = std::make_unique<JpegReader>(bytes, huffman);
  reader->read_header();
  return reader;
}

std::string encode_jpeg(ImageShape shape, std::span<const std::uint8_t> pixels, int quality) {
  jpeg_error_mgr errors{};
  jpeg_compress_struct codec{};
  codec.err = throwing(errors);
  jpeg_create_compress(&codec);
  const std::unique_ptr<jpeg_compress_struct, void (*)(j_compress_ptr)> owner(
      &codec, jpeg_destroy_compress);
  unsigned char* bytes = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&codec, &bytes, &size);
  codec.image_width = shape.width;
  codec.image_height = shape.height;
  codec.input_components = static_cast<int>(shape.channels);
  codec.in_color_space = shape.channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
  jpeg_set_defaults(&codec);
  jpeg_set_quality(&codec, quality, TRUE);
  codec.optimize_coding = TRUE;
  jpeg_start_compress(&codec, TRUE);
  for (Index y = 0; y < shape.height; ++y) {
    auto* row = const_cast<JSAMPROW>(&pixels[y * shape.width * shape.channels]);
    jpeg_write_scanlines(&codec, &row, 1);
  }
  jpeg_finish_compress(&codec);
  const std::unique_ptr<unsigned char, void (*)(void*)> output(bytes, std::free);
  return {reinterpret_cast<const char*>(bytes), size};
}

}  // namespace trainerd
