// The translation walks an ONNX graph in order, and turns the nodes that its first output needs
// into layers. It takes time and memory within fixed limits, whatever the file holds.
#pragma once

#include "models/import/call.h"

namespace trainerd::importer {

struct Translation {
  LayerGraph layers;
  LayerId logits;
  Findings findings;
  bool had_final_softmax;
};

// A BadInput names the node. The result points into `file`.
Translation translate(const OnnxFile& file, ModuleState& state);

}  // namespace trainerd::importer
