#include "data/inspect.h"

#include <utility>

#include "base/parallel.h"

namespace trainerd {

void inspect(const SharedDataset& dataset, Itinerary itinerary, Index read_ahead_bytes,
             const std::function<void(ReadAhead::Slice&)>& each) {
  ReadAhead read_ahead(dataset, std::move(itinerary), read_ahead_bytes);
  while (std::optional<ReadAhead::Slice> slice = read_ahead.take()) {
    if (slice->images.empty()) slice->images = dataset->read(slice->request.samples);
    parallel_tasks(std::ssize(slice->images), [&](Index n) {
      try {
        decode_whole(*open_image(slice->images[n]), {1, 8, 8});
      } catch (const BadRecord& fault) {
        slice->images[n].fault = fault.what();
      }
    });
    each(*slice);
  }
}

std::vector<BadSample> still_bad(const Data& data, std::string_view saved, Index read_ahead_bytes) {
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
      if (slice.images[0].fault.empty()) return;
      bad.push_back(
          {is_for_training, index, dataset->name_of(index) + " " + slice.images[0].fault});
    });
  }
  return bad;
}

}  // namespace trainerd
