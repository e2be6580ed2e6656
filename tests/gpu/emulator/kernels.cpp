// The shipped kernels, as they are.

#include "tests/gpu/emulator/cuda_on_host.h"

// NOLINTBEGIN(bugprone-suspicious-include)
#include "kernels/cuda/own/activation.cu"
#include "kernels/cuda/own/attention.cu"
#include "kernels/cuda/own/batch_norm.cu"
#include "kernels/cuda/own/broadcast.cu"
#include "kernels/cuda/own/concat.cu"
#include "kernels/cuda/own/depthwise.cu"
#include "kernels/cuda/own/elementwise.cu"
#include "kernels/cuda/own/epilogue.cu"
#include "kernels/cuda/own/factors.cu"
#include "kernels/cuda/own/filters.cu"
#include "kernels/cuda/own/flat.cu"
#include "kernels/cuda/own/images.cu"
#include "kernels/cuda/own/layer_norm.cu"
#include "kernels/cuda/own/learned.cu"
#include "kernels/cuda/own/loss.cu"
#include "kernels/cuda/own/pool.cu"
#include "kernels/cuda/own/rearrange.cu"
#include "kernels/cuda/own/resize.cu"
#include "kernels/cuda/own/wire.cu"
// NOLINTEND(bugprone-suspicious-include)
