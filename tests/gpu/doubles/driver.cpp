#include <cstdio>
#include <cstring>
#include <numeric>
#include <sstream>

#include "tests/gpu/doubles/machine.h"

namespace gpu_double {
namespace {

std::vector<int> numbers_in(const std::string& list) {
  std::vector<int> numbers;
  std::istringstream stream(list);
  for (std::string word; std::getline(stream, word, ',');) numbers.push_back(std::stoi(word));
  return numbers;
}

std::vector<int> capabilities() { return numbers_in(setting("GPU_DOUBLE_CARDS", "90")); }

}  // namespace

std::vector<int> visible_cards() {
  std::vector<int> all(capabilities().size());
  std::iota(all.begin(), all.end(), 0);
  const std::string visible = setting("CUDA_VISIBLE_DEVICES", "all");
  return visible == "all" ? all : numbers_in(visible);
}

int& current_card() {
  static int card = -1;
  return card;
}

extern "C" {

int cuInit(unsigned /*flags*/) {
  if (setting("GPU_DOUBLE_FAULT") == "driver") return 803;
  return visible_cards().empty() ? 100 : 0;
}

int cuGetErrorString(int /*status*/, const char** text) {
  *text = "the driver's parts do not match";
  return 0;
}

int cuDriverGetVersion(int* version) {
  *version = std::stoi(setting("GPU_DOUBLE_DRIVER", "13000"));
  return 0;
}

int cuDeviceGetCount(int* count) {
  *count = static_cast<int>(visible_cards().size());
  return 0;
}

int cuDeviceGet(int* device, int ordinal) {
  *device = visible_cards().at(ordinal);
  return 0;
}

int cuDeviceGetName(char* name, int length, int /*device*/) {
  std::snprintf(name, length, "Double");
  return 0;
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  const int capability = capabilities().at(device);
  *value = attribute == cudaDevAttrComputeCapabilityMajor ? capability / 10 : capability % 10;
  return attribute == cudaDevAttrComputeCapabilityMajor ||
                 attribute == cudaDevAttrComputeCapabilityMinor
             ? 0
             : 1;
}

int cuDeviceGetUuid(char* uuid, int device) {
  std::memset(uuid, 'a' + device, sizeof(cudaUUID_t));
  return 0;
}

}  // extern "C"
}  // namespace gpu_double
