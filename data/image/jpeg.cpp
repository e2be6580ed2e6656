#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <optional>
// jpeglib.h needs FILE.
#include <jpeglib.h>
// jerror.h must follow it, or else it numbers the messages as libjpeg 6b does, without a warning.
#include <jerror.h>

#include "data/image/codec.h"
#include "data/image/huffman.h"

namespace trainerd::inline data {
namespace {

constexpr int kMaxScans = 200;  // Each scan is a pass over the image. Real files have about ten.
constexpr int kExifMarker = JPEG_APP0 + 1;
constexpr int kLosslessMarker = 0xC3;
constexpr std::string_view kExifName("Exif\0\0", 6);

// A JpegState is what libjpeg's callbacks share with the reader, through `client_data`.
struct JpegState {
  bool is_lossless = false;
  std::optional<HuffmanScan> scan;
};

// Throwing through libjpeg is safe: it has unwind tables, and `destroy` frees its memory pools.
[[noreturn]] void throw_error(j_common_ptr codec) {
  std::array<char, JMSG_LENGTH_MAX> text{};
  codec->err->format_message(codec, text.data());
  const int code = codec->err->msg_code;
  if (code == JERR_SOF_UNSUPPORTED && codec->err->msg_parm.i[0] == kLosslessMarker) {
    throw BadRecord("is a lossless JPEG, which takes libjpeg-turbo 3. Convert it to PNG");
  }
  if (code == JERR_SOF_UNSUPPORTED || code == JERR_CONVERSION_NOTIMPL) {
    throw BadRecord("is a JPEG of an unsupported kind ({}). Convert it to PNG", text.data());
  }
  throw BadRecord("is a damaged JPEG ({})", text.data());
}

// libjpeg-turbo 3 accepts lossless files, and only its trace of the frame header tells them apart.
void on_frame_header(const jpeg_decompress_struct& decoder) {
  if (decoder.data_precision != 8) {
    throw BadRecord("is a JPEG of {} bits per sample, but only 8 are supported. Convert it to PNG",
                    decoder.data_precision);
  }
  static_cast<JpegState*>(decoder.client_data)->is_lossless =
      decoder.unread_marker == kLosslessMarker;
}

// libjpeg only warns of lost data and fills in gray, so those warnings become errors here.
void on_message(j_common_ptr codec, int level) {
  if (!codec->is_decompressor) return;
  const auto& decoder = *reinterpret_cast<j_decompress_ptr>(codec);
  if (codec->err->msg_code == JTRC_SOF) on_frame_header(decoder);
  if (level >= 0) return;
  switch (codec->err->msg_code) {
    case JWRN_JPEG_EOF:
      // A baseline file that lacks only its closing marker is whole. If not, HIT_MARKER follows.
      if (!decoder.progressive_mode && !decoder.arith_code) return;
      throw BadRecord("is a truncated JPEG");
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
  if (reinterpret_cast<j_decompress_ptr>(codec)->input_scan_number <= kMaxScans) return;
  throw BadRecord("is a JPEG with more than {} scans", kMaxScans);
}

jpeg_error_mgr* throwing(jpeg_error_mgr& errors) {
  jpeg_std_error(&errors);
  errors.error_exit = throw_error;
  errors.emit_message = on_message;
  return &errors;
}

// libjpeg calls its entropy decoder through a table that is declared in a private header. These
// first two members have not changed since release 6b, and builtin_huffman_works() checks that.
struct EntropyMethods {
  void (*start_pass)(j_decompress_ptr);
  boolean (*decode_mcu)(j_decompress_ptr, JBLOCKROW*);
};

class JpegReader final : public ImageReader {
 public:
  JpegReader(std::string_view bytes, Huffman huffman) : bytes_(bytes), huffman_(huffman) {
    codec_.err = throwing(errors_);
    jpeg_create_decompress(&codec_);
    codec_.progress = &progress_;
    codec_.client_data = &state_;
  }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;
  ~JpegReader() override { jpeg_destroy_decompress(&codec_); }

  void read_header() {
    jpeg_mem_src(&codec_, reinterpret_cast<const unsigned char*>(bytes_.data()), bytes_.size());
    jpeg_save_markers(&codec_, kExifMarker, 0xFFFF);
    jpeg_read_header(&codec_, TRUE);
    for (auto* at = codec_.marker_list; at != nullptr && orientation_ == 1; at = at->next) {
      const std::string_view segment(reinterpret_cast<const char*>(at->data), at->data_length);
      if (segment.starts_with(kExifName)) orientation_ = exif_orientation(segment);
    }
  }

  ImageShape shape() const override {
    return {codec_.num_components == 1 ? 1 : 3, codec_.image_height, codec_.image_width};
  }
  int orientation() const override { return orientation_; }
  bool is_plain_jpeg() const override {
    return orientation_ == 1 && !codec_.progressive_mode && !codec_.arith_code &&
           !state_.is_lossless &&
           (codec_.jpeg_color_space == JCS_YCbCr || codec_.jpeg_color_space == JCS_GRAYSCALE);
  }
  Index max_downscale() const override { return state_.is_lossless ? 1 : DCTSIZE; }

  void read(Index downscale, Range columns, Range rows, Index channels, Patch& patch) override {
    if (state_.is_lossless) return read_lossless(columns, rows, channels, patch);
    const bool is_cmyk = codec_.num_components == 4;
    codec_.out_color_space = is_cmyk ? JCS_CMYK : channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    codec_.scale_denom = downscale;
    jpeg_start_decompress(&codec_);
    if (uses_builtin_huffman()) install_builtin_huffman();
    columns = narrow_to(columns);
    // A truncated file is decoded to its end, so that rejecting it does not depend on the crop.
    if (!has_jpeg_end(bytes_)) rows.end = codec_.output_height;
    if (rows.begin > 0) jpeg_skip_scanlines(&codec_, rows.begin);

    patch.reset(columns, rows, is_cmyk ? 4 : channels);
    read_rows(patch);
    if (is_cmyk) convert_cmyk(channels, patch);
  }

  // This counts the calls that libjpeg makes to what we take for `decode_mcu`. The stand-in touches
  // none of its arguments, so it is harmless if that member has become another function.
  Index count_decoder_calls() {
    thread_local Index calls;
    calls = 0;
    jpeg_start_decompress(&codec_);
    entropy_methods().decode_mcu = [](j_decompress_ptr, JBLOCKROW*) -> boolean {
      ++calls;
      return TRUE;
    };
    Patch patch;
    patch.reset({0, shape().width}, {0, shape().height}, shape().channels);
    read_rows(patch);
    return calls;
  }

 private:
  void read_rows(Patch& patch) {
    const Index height = patch.rows.size();
    std::vector<JSAMPROW> lines(height);
    for (Index y = 0; y < height; ++y) lines[y] = patch.row(y);
    for (Index y = 0; y < height;) {
      const Index count = jpeg_read_scanlines(&codec_, &lines[y], height - y);
      if (count == 0) throw BadRecord("is a JPEG with missing rows");
      y += count;
    }
  }

  // libjpeg can neither scale nor crop a lossless file, nor convert its colors.
  void read_lossless(Range columns, Range rows, Index channels, Patch& patch) {
    const auto [colors, height, width] = shape();
    codec_.out_color_space = colors == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_start_decompress(&codec_);
    Patch whole;
    whole.reset({0, width}, {0, height}, colors);
    read_rows(whole);
    const Raster raster{.samples = whole.row(0),
                        .colors = colors,
                        .row_step = whole.row_bytes(),
                        .pixel_step = colors};
    raster.convert({}, columns, rows, channels, patch);
  }

  EntropyMethods& entropy_methods() const {
    return *reinterpret_cast<EntropyMethods*>(codec_.entropy);
  }

  bool uses_builtin_huffman() {
    constexpr std::size_t kMinBytes = 8192;  // A smaller file does not repay building the tables.
    if (codec_.arith_code || jpeg_has_multiple_scans(&codec_)) return false;
    if (huffman_ != Huffman::automatic) return huffman_ == Huffman::builtin;
    return bytes_.size() > kMinBytes && builtin_huffman_works();
  }

  // libjpeg has checked the scan's header, and has read nothing after it.
  void install_builtin_huffman() {
    const auto table = [&](const JHUFF_TBL* source, bool is_ac) {
      if (source == nullptr) throw BadRecord("is a damaged JPEG (a Huffman table is missing)");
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
    state_.scan.emplace(data, std::move(blocks), codec_.restart_interval);
    entropy_methods().decode_mcu = [](j_decompress_ptr codec, JBLOCKROW* unit) -> boolean {
      static_cast<JpegState*>(codec->client_data)->scan->read_unit(unit);
      return TRUE;
    };
  }

  // The crop keeps a margin, because chroma is interpolated from neighboring pixels.
  Range narrow_to(Range columns) {
    constexpr Index kMargin = 2;
    constexpr Index kMinSaving = 32;
    const Index width = codec_.output_width;
    if (width - columns.size() < kMinSaving || columns.size() < kMinSaving) return {0, width};
    JDIMENSION first = std::max<Index>(columns.begin - kMargin, 0);
    JDIMENSION count = std::min(columns.end + kMargin, width) - first;
    jpeg_crop_scanline(&codec_, &first, &count);
    return {first, first + count};
  }

  // Adobe's files store CMYK inverted.
  void convert_cmyk(Index channels, Patch& patch) const {
    const int inversion = codec_.saw_Adobe_marker ? 0 : 0xFF;
    const std::uint8_t* from = patch.row(0);
    std::uint8_t* to = patch.row(0);
    for (Index i = 0; i < patch.rows.size() * patch.columns.size(); ++i, from += 4) {
      std::array<std::uint8_t, 3> color{};
      for (int c = 0; c < 3; ++c) {
        color[c] = ((from[c] ^ inversion) * (from[3] ^ inversion) + 127) / 255;
      }
      if (channels == 1) color[0] = luma(color[0], color[1], color[2]);
      to = std::copy_n(color.begin(), channels, to);
    }
    patch.channels = channels;
  }

  std::string_view bytes_;
  Huffman huffman_;
  std::map<const JHUFF_TBL*, HuffmanTable> tables_;
  JpegState state_;
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{limit_scans, 0, 0, 0, 0};
  jpeg_decompress_struct codec_{};
  int orientation_ = 1;
};

// The lower right part of the trial image makes libjpeg skip some units, as a crop does.
bool try_builtin_huffman() try {
  constexpr ImageShape kShape{3, 64, 96};
  constexpr Index kUnits = (kShape.height / 16) * (kShape.width / 16);
  std::vector<std::uint8_t> noise(kShape.size());
  for (Index i = 0; i < kShape.size(); ++i) noise[i] = i * i % 251;
  const std::string jpeg = encode_jpeg(kShape, noise, 90);

  JpegReader probe(jpeg, Huffman::libjpeg);
  probe.read_header();
  if (probe.count_decoder_calls() != kUnits) return false;

  const auto decoded = [&](Huffman huffman) {
    Patch patch;
    open_jpeg(jpeg, huffman)->read(1, {50, kShape.width}, {40, kShape.height}, 3, patch);
    return std::vector(patch.row(0), patch.row(patch.rows.size()));
  };
  return decoded(Huffman::builtin) == decoded(Huffman::libjpeg);
} catch (const BadRecord&) {
  return false;
}

}  // namespace

bool builtin_huffman_works() {
  static const bool works = try_builtin_huffman();
  return works;
}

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

// After its name, EXIF data is a TIFF file. That starts with a byte order and the offset of a
// directory, which holds a count and 12 bytes for each tag.
int exif_orientation(std::string_view exif) {
  constexpr Index kOrientationTag = 0x0112;
  constexpr Index kEntryBytes = 12;
  const std::string_view tiff = exif.substr(exif.starts_with(kExifName) ? kExifName.size() : 0);
  const bool is_little_endian = tiff.starts_with("II");
  const auto number = [&](Index offset, Index length) {
    Index value = 0;
    if (offset + length > std::ssize(tiff)) return value;
    for (Index i = 0; i < length; ++i) {
      const Index position = is_little_endian ? length - 1 - i : i;
      value = value << 8 | static_cast<unsigned char>(tiff[offset + position]);
    }
    return value;
  };
  const Index directory = number(4, 4);
  const Index end = std::min(directory + 2 + number(directory, 2) * kEntryBytes, std::ssize(tiff));
  for (Index entry = directory + 2; entry < end; entry += kEntryBytes) {
    if (number(entry, 2) != kOrientationTag) continue;
    const Index value = number(entry + 8, 2);
    return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
  }
  return 1;
}

}  // namespace trainerd::inline data
