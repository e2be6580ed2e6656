#include "daemon/weights/trained_model.h"

#include "base/encoding.h"
#include "base/memory.h"
#include "base/text.h"
#include "daemon/job/design.h"
#include "daemon/job/input_options.h"
#include "daemon/launch/machine.h"
#include "daemon/weights/classifier.h"

namespace trainerd {
namespace {

ClassMap classes_named_in(const Path& path, Index count) {
  constexpr Index kMostBytes = 64 << 20;
  ClassMap classes;
  for (const std::string& line :
       split(as_utf8(read_typed_text(path, kMostBytes, "--class_names")), '\n')) {
    if (!trim(line).empty()) classes.names.emplace_back(trim(line));
  }
  if (classes.size() == count) return classes;
  throw BadInput("{} has {}, but the weights are for {} classes", path.string(),
                 count_of(classes.size(), "name"), count);
}

Shape input_for(const Settings& settings, const Design& design, std::optional<Shape> known) {
  Shape input = known.value_or(design.input);
  if (settings.has("image_channels")) input.c = settings.integer("image_channels");
  if (settings.has("image_size")) input.h = input.w = settings.integer("image_size");
  if (std::min(input.h, input.w) >= design.smallest_side) return input;
  throw BadInput("{} needs an --image_size of {} or more", design.name, design.smallest_side);
}

}  // namespace

bool describes_trained_model(const Flag& flag) {
  return is_among(flag.name, {"init_weights", "checkpoint", "model", "image_size", "image_channels",
                              "input_mean", "input_std", "eval_crop_fraction", "class_names"});
}

TrainedModel::TrainedModel(const Settings& given) {
  WeightSource source(given);
  const WeightFacts& known = source.facts();
  path = source.path();
  settings = known.under(given.over(known.with_input()));
  if (!settings.has("model"))
    throw BadInput("{} does not say what model it is for. Give --model", path.string());
  const Design design = design_in(settings);
  const Shape shape = input_for(settings, design, known.input);
  scaling = design.scaling;

  const Index count = source.classes_for(model_in(settings, shape, 1));
  classes = given.has("class_names")        ? classes_named_in(given.text("class_names"), count)
            : known.classes.size() == count ? known.classes
                                            : ClassMap::numbered(count);
  model = model_in(settings, shape, count);
  if (model.size * kFloatBytes > free_memory_bytes()) {
    throw BadInput("{} needs {} of memory, which is not free", model.name,
                   format_bytes(model.size * kFloatBytes));
  }
  state.resize(model.size);
  source.read(model, state, Head::must_fit);
}

std::vector<BadSample> TrainedModel::classify(const SharedDataset& images,
                                              const std::vector<Index>& samples,
                                              ImageShape loaded_shape,
                                              const Listener& listener) const {
  constexpr Index kSlicePixels = Index{16} * 224 * 224;
  const Index total = std::ssize(samples);
  const Index size =
      std::clamp<Index>(kSlicePixels / model.input().pixels(), 1, std::min<Index>(total, 128));
  Itinerary itinerary = [&, next = Index{0}]() mutable -> std::optional<SliceRequest> {
    if (next * size >= total) return std::nullopt;
    const Range slice = piece(next++, size, total);
    return SliceRequest{.samples = {samples.begin() + slice.begin, samples.begin() + slice.end}};
  };
  Loader loader(images, std::move(itinerary),
                InputOptions::from(settings).for_validation(loaded_shape));
  const int threads = Machine::survey({}, *make_lone_exchange(),
                                      static_cast<int>(settings.integer("num_intra_threads")))
                          .threads;
  Classifier classifier(model, state, {loaded_shape, size, scaling, threads});

  std::vector<std::uint8_t> pixels(size * loaded_shape.size());
  std::vector<Target> targets(size);
  std::vector<BadSample> bad;
  for (Index first = 0; first < total; first += size) {
    const Index count = loader.load(pixels, targets, bad);
    const std::span<const float> logits = classifier.logits(pixels, count);
    for (Index n = 0; n < count; ++n) {
      if (targets[n].total() == 0) continue;
      listener(samples[first + n], logits.subspan(n * classes.size(), classes.size()),
               std::span(pixels).subspan(n * loaded_shape.size(), loaded_shape.size()));
    }
  }
  return bad;
}

}  // namespace trainerd
