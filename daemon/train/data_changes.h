// A checkpoint records which data its run read, and how. These functions make that record, and
// describe how the data of a resumed run differs from it.
#pragma once

#include "daemon/store/checkpoint.h"
#include "data/dataset.h"

namespace trainerd::train {

void record_data(const Data& data, store::RunRecord& record);

// Returns "" if both splits have the same images and labels as before, wherever they are now.
std::string describe_data_change(const store::RunRecord& before, const Data& data);

// These two return lines to append to a message. They show what the saved run read, and the second
// also what is read now.
std::string describe_saved_reading(const store::RunRecord& before);
std::string compare_readings(const store::RunRecord& before, const Data& data);

[[noreturn]] void refuse_data_change(const Path& train_dir, const store::RunRecord& before,
                                     const Data& data);

}  // namespace trainerd::train
