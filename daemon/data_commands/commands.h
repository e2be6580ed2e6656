#pragma once

#include "base/error.h"
#include "daemon/job/command_line.h"
#include "daemon/job/input_options.h"
#include "daemon/launch/launcher.h"

namespace trainerd {

// `trainerd data ...`, from the word after that.
ExitStatus run_data_command(const Launcher& launcher, Exchange& exchange,
                            std::vector<std::string> words);

std::vector<Usage> data_usages();

// Data that is opened as a run with these flags would open it.
struct OpenedData {
  OpenedData(const Settings& given, Exchange& exchange);

  Settings settings;
  InputOptions input;
  Data data;
  ImageShape shape;  // Of what a loader makes.
  Index batch_size = 0;
};

void fetch_data(const std::string& name, const Settings& given);
// Into a --data_dir that is new, is empty, or has only some of its files.
void fetch_mnist_if_absent(const Settings& settings);
void pack_data(const OpenedData& opened);
void check_data(const OpenedData& opened);
// A collective.
void bench_data(const OpenedData& opened, Exchange& exchange, int threads);

}  // namespace trainerd
