#include "data/discovery/inspect.h"

#include <utility>

#include "base/parallel.h"

namespace trainerd::inline data {

void decode_and_discard(Index /*sample*/, const StoredImage& image) {
  decode_whole(*open_image(image), {1, 8, 8});
}

void inspect(const SharedDataset& dataset, BatchSampler sampler, Index read_ahead_bytes,
             const std::function<void(ReadAhead::Slice&)>& each, const ImageCheck& check) {
  ReadAhead read_ahead(dataset, std::move(sampler), read_ahead_bytes);
  while (std::optional<ReadAhead::Slice> slice = read_ahead.take()) {
    if (slice->images.empty()) slice->images = dataset->read(slice->request.samples);
    parallel_tasks(std::ssize(slice->images), [&](Index n) {
      try {
        check(slice->request.samples[n], slice->images[n]);
      } catch (const BadRecord& error) {
        slice->images[n].error = error.what();
      }
    });
    each(*slice);
  }
}

std::vector<BadSample> recheck_bad_samples(const Data& data, std::string_view saved,
                                           Index read_ahead_bytes) {
  std::vector<BadSample> bad;
  for (const bool is_for_training : {true, false}) {
    const SharedDataset& dataset = is_for_training ? data.training : data.validation;
    std::vector<Index> samples = BadRecords::samples_in(saved, is_for_training);
    std::erase_if(samples, [&](Index index) { return !dataset || index >= dataset->size(); });
    if (samples.empty()) continue;
    const auto one_by_one = [&, next = samples.begin()]() mutable -> std::optional<SliceRequest> {
      if (next == samples.end()) return std::nullopt;
      return SliceRequest{.samples = {*next++}};
    };
    inspect(dataset, one_by_one, read_ahead_bytes, [&](const ReadAhead::Slice& slice) {
      const Index index = slice.request.samples[0];
      if (slice.images[0].error.empty()) return;
      bad.push_back(
          {is_for_training, index, dataset->name_of(index) + " " + slice.images[0].error});
    });
  }
  return bad;
}

}  // namespace trainerd::inline data
