// The build precompiles these library headers, which most of our files include. No header of ours
// belongs here, because a change to it would then rebuild everything. Each file must still include
// what it uses: scripts/lint parses the files without this header.

#ifndef TRAINERD_PRECOMPILED_H
#define TRAINERD_PRECOMPILED_H

// Without optimization fmt sets an optimization pragma, which GCC lets leak out of a precompiled
// header. Intrinsics with immediate operands then do not compile.
#ifdef __OPTIMIZE__
#include <fmt/core.h>
#endif

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cmath>
#include <condition_variable>
#include <deque>
#include <filesystem>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <thread>
#include <unordered_map>
#include <variant>
#include <vector>

#endif
