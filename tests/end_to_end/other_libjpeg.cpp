// When it is preloaded, this library stands for a libjpeg whose private interface has changed. It
// decodes as before, but expects other coefficients from a Huffman decoder that is not its own.

#include <dlfcn.h>

#include <cstdio>
// jpeglib.h needs FILE.
#include <jpeglib.h>

namespace {

using DecodeUnit = boolean (*)(j_decompress_ptr, JBLOCKROW*);

thread_local DecodeUnit own_decoder;
thread_local DecodeUnit foreign_decoder;

DecodeUnit& decoder_of(j_decompress_ptr codec) {
  return reinterpret_cast<DecodeUnit*>(codec->entropy)[1];
}

boolean decode_and_negate(j_decompress_ptr codec, JBLOCKROW* unit) {
  const boolean result = foreign_decoder(codec, unit);
  for (int i = 0; unit != nullptr && i < codec->blocks_in_MCU; ++i) {
    for (JCOEF& coefficient : *unit[i]) coefficient = static_cast<JCOEF>(-coefficient);
  }
  return result;
}

template <class Function>
Function* in_libjpeg(Function* /*ours*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

extern "C" boolean jpeg_start_decompress(j_decompress_ptr cinfo) {
  const boolean result = in_libjpeg(jpeg_start_decompress, __func__)(cinfo);
  own_decoder = decoder_of(cinfo);
  return result;
}

extern "C" JDIMENSION jpeg_read_scanlines(j_decompress_ptr cinfo, JSAMPARRAY scanlines,
                                          JDIMENSION max_lines) {
  DecodeUnit& decoder = decoder_of(cinfo);
  if (decoder != own_decoder && decoder != decode_and_negate) {
    foreign_decoder = decoder;
    decoder = decode_and_negate;
  }
  return in_libjpeg(jpeg_read_scanlines, __func__)(cinfo, scanlines, max_lines);
}
