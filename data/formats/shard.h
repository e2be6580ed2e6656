#pragma once

#include "data/formats/scan.h"

namespace trainerd {

// Shards are files of many images. Damage in one is a flaw, and the scan goes on behind it.

// By its content. The name counts only where a shard's start is damaged or says too little.
Scan::Format shard_format(Stream& stream, std::string_view name);
Scan scan_shard(Stream& stream, std::string_view name);

bool is_tfrecord(std::string_view start);
Scan scan_tfrecord(Stream& stream);

// WebDataset's samples, class folders, one class's images, tars of those, or CIFAR's batches.
Scan scan_tar(Stream& stream, std::string_view name);

constexpr Index kCifarSide = 32;
constexpr Index kCifarImageBytes = 3 * kCifarSide * kCifarSide;
constexpr Index kCifarSniffBytes = 32 * (kCifarImageBytes + 2);
// 1 for CIFAR-10, 2 for CIFAR-100 and 0 for anything else.
Index cifar_label_bytes(std::string_view start);
// `base` is where the stream begins in the shard.
void scan_cifar(Stream& stream, Index base, Split split, ScanBuilder& builder);

// Whether a file of this name lists the classes, one a line, and those lines.
bool is_class_list(std::string_view name);
std::vector<std::string> class_list(std::string text);

}  // namespace trainerd
