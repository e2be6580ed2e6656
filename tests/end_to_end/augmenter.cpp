// Usage: augmenter POLICY MAGNITUDE OPS INTERPOLATION COUNT IMAGE OUTPUT
//
// This augments an image COUNT times, so that a test can replay each draw in timm or torchvision.
// It prints a line of ops and amounts for each draw, and writes the results' pixels to OUTPUT.

#include <array>
#include <string>
#include <vector>

#include "base/file.h"
#include "data/image/decode.h"
#include "data/loading/auto_augment.h"

int main(int count, char** arguments) {
  using namespace trainerd;
  // These are torchvision's names, in the order of ImageOp::Kind.
  constexpr std::array kNames{"AutoContrast", "Equalize",   "Invert",   "Posterize",  "Solarize",
                              "SolarizeAdd",  "Brightness", "Contrast", "Color",      "Sharpness",
                              "Rotate",       "ShearX",     "ShearY",   "TranslateX", "TranslateY"};
  const std::vector<std::string> words(arguments + 1, arguments + count);
  const AutoAugment options{words.at(0) == "rand_augment" ? AutoAugment::Policy::rand_augment
                                                          : AutoAugment::Policy::trivial_augment,
                            std::stod(words.at(1)),
                            std::stol(words.at(2)),
                            {124, 116, 104}};
  const Interpolation interpolation =
      words.at(3) == "bicubic" ? Interpolation::bicubic : Interpolation::bilinear;
  const StoredImage image{read_text(words.at(5), kMaxImageBytes)};
  const ImageShape shape = open_image(image)->shape();
  const std::vector<std::uint8_t> original = decode_whole(*open_image(image), shape);

  std::string results;
  for (Index n = 0; n < std::stol(words.at(4)); ++n) {
    RandomStream random(random_block(1, Purpose::auto_augment, 0, n, 0));
    std::vector<std::uint8_t> pixels = original;
    for (const ImageOp& op : draw_ops(options, shape, random)) {
      fmt::print("{}={} ", kNames.at(static_cast<std::size_t>(op.kind)), op.amount);
      op.apply(shape, pixels, interpolation, options.fill);
    }
    fmt::print("\n");
    results.append(pixels.begin(), pixels.end());
  }
  write_atomically(words.at(6), results);
}
