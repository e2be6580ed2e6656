// These functions find images that occur twice: in both splits, or under two labels.

#pragma once

#include "base/thread_pool.h"
#include "data/dataset.h"
#include "data/storage/storage.h"

namespace trainerd::inline data {

// BothSplits gives each sample a position, like PyTorch's ConcatDataset. Training comes first.
class BothSplits {
 public:
  explicit BothSplits(const Data& data)
      : training_(data.training),
        validation_(data.validation),
        training_size_(training_ ? training_->size() : 0),
        size_(training_size_ + (validation_ ? validation_->size() : 0)) {}

  Index size() const { return size_; }
  Range training() const { return {0, training_size_}; }
  Range validation() const { return {training_size_, size_}; }

  const Dataset& split_of(Index position) const {
    return position < training_size_ ? *training_ : *validation_;
  }
  Index index_of(Index position) const {
    return position < training_size_ ? position : position - training_size_;
  }
  std::int32_t label(Index position) const { return split_of(position).label(index_of(position)); }
  std::string name_of(Index position) const;
  StoredImage read(Index position) const;

  // This waits for a task that reads, and throws Failure if the storage hangs.
  template <class Result>
  Result await(std::future<Result>& task) const {
    const Storage* storage = split_of(0).storage();
    return storage != nullptr ? storage->await(task) : task.get();
  }

 private:
  SharedDataset training_;
  SharedDataset validation_;
  Index training_size_;
  Index size_;
};

struct Duplicates {
  struct Kind {
    std::vector<std::pair<Index, Index>> pairs{};  // These positions certainly hold one image.
    std::optional<Index> estimate{};               // It is set if `pairs` come from a sample.
  };

  Kind in_both_splits;   // Each pair has a validation image, and then its copy in training.
  Kind with_two_labels;  // There is one pair for each distinct image.
};

std::uint64_t content_hash(const StoredImage& image);

// `hashes` has the content hash of each position, or nothing for a bad image.
Duplicates find_duplicates(const BothSplits& samples,
                           std::span<const std::optional<std::uint64_t>> hashes);

// This takes candidates from the index, and confirms a sample of them by reading on `pool`.
Duplicates estimate_duplicates(const BothSplits& samples, ThreadPool& pool);

}  // namespace trainerd::inline data
