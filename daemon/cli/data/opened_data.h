// The commands `data check`, `data pack` and `data bench` open their data through this header.
#pragma once

#include "daemon/cli/commands.h"

namespace trainerd::cli {

struct OpenedData {
  // Opens the data as a run with these settings would. All ranks must call it, since they share the
  // work of indexing.
  OpenedData(const config::DataConfig& given, const Process& process);

  const SharedDataset& main_split() const {
    return data.training ? data.training : data.validation;
  }

  Data data;
  config::DataConfig config;  // This includes the choices that depend on the data.
  ImageShape shape;           // The loader makes images of this shape.
  int threads = 0;
};

}  // namespace trainerd::cli
