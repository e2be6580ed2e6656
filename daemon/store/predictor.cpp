#include "daemon/store/predictor.h"

#include "kernels/device.h"

namespace trainerd::store {

Index Predictor::suitable_samples(const Model& model, const Backend& backend) {
  constexpr Index kPixelsOnCpu = Index{16} * 224 * 224;
  const Index samples = std::clamp<Index>(kPixelsOnCpu / model.input().pixels(), 1, 128);
  return backend.as_device() != nullptr ? 4 * samples : samples;
}

Predictor::Predictor(const Model& model, std::span<const float> state, const Backend& backend,
                     const Options& options)
    : backend_(backend),
      options_(options),
      model_(cut_after(options.fuses && !model.is_fused ? fuse(model, backend) : model,
                       options.output)),
      inference_(model_, backend, place_state(state), options.max_samples) {
  const Shape input = model.input();
  if (backend.as_device() != nullptr) {
    device_pixels_ = backend.allocate(options.max_samples * options.source.size());
    return;
  }
  input_transform_.emplace(InputTransform::Options{
      options.source, {input.c, input.h, input.w}, options.max_samples, options.scaling});
}

std::span<const float> Predictor::place_state(std::span<const float> state) {
  if (backend_.as_device() == nullptr) return state;
  const std::span<float> copy =
      device_state_.emplace(backend_.allocate(model_.size * kFloatBytes)).as<float>();
  backend_.copy(state.first(model_.size), copy);
  backend_.finish();
  return copy;
}

std::span<const float> Predictor::run(std::span<const std::uint8_t> pixels, Index count,
                                      const Inference::ForwardHook& watcher) {
  const Program& program = inference_.program();
  const ImageShape shape = options_.source;
  if (input_transform_) {
    program.import_images(input_transform_->apply(pixels.data(), count));
  } else if (device_pixels_) {
    const std::span<std::uint8_t> uploaded = device_pixels_->as<std::uint8_t>();
    backend_.copy(pixels.first(count * shape.size()), uploaded);
    const Shape source{options_.max_samples, shape.channels, shape.height, shape.width};
    backend_.as_device()->import_images({source, program.input(), options_.scaling},
                                        uploaded.data(), program.images());
  }
  return inference_.run(count, watcher);
}

}  // namespace trainerd::store
