// These functions scan shards, which are files of many images: TFRecord, tar and CIFAR binary.
// Damage becomes a ScanError, and the scan continues after it.

#pragma once

#include "data/formats/shard_fields.h"

namespace trainerd::inline data {

// The content decides. The name counts only if the shard's start is damaged or inconclusive.
Scan::Format shard_format(Stream& stream, std::string_view name);
// This throws BadInput if a sample can be read in two ways, and `fields` do not choose.
Scan scan_shard(Stream& stream, std::string_view name, const ShardFields& fields = {});

bool is_tfrecord(std::string_view start);
Scan scan_tfrecord(Stream& stream, const ShardFields& fields);

// A tar may hold WebDataset samples, class folders, one class, tars of those, or CIFAR batches.
Scan scan_tar(Stream& stream, std::string_view name, const ShardFields& fields);

constexpr Index kCifarSide = 32;
constexpr Index kCifarImageBytes = 3 * kCifarSide * kCifarSide;
constexpr Index kCifarSniffBytes = 32 * (kCifarImageBytes + 2);
// The result is 1 for CIFAR-10, 2 for CIFAR-100 and 0 for anything else.
Index cifar_label_bytes(std::string_view start);
// `base` is where the stream begins in the shard.
void scan_cifar(Stream& stream, Index base, Split split, ScanBuilder& builder);

// A class list, such as classes.txt, has one class name per line.
bool is_class_list(std::string_view name);
std::vector<std::string> class_list(std::string text);

}  // namespace trainerd::inline data
