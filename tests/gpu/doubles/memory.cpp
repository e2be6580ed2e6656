#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <map>

#include "tests/gpu/doubles/machine.h"

namespace gpu_double {
namespace {

constexpr std::size_t kPage = 4096;
constexpr std::size_t kAddressSpace = std::size_t{1} << 44;

struct Block {
  Place place;
  std::size_t bytes;
};
std::map<const char*, Block> blocks;

// Device memory is one range, so that one call shuts the host out.
char* const device_start = [] {
  void* start =
      mmap(nullptr, kAddressSpace, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  // With small pages, faulting in the libraries' workspaces takes most of a test's time.
  madvise(start, kAddressSpace, MADV_HUGEPAGE);
  return static_cast<char*>(start);
}();
std::size_t device_end = 0;
std::size_t device_used = 0;

std::size_t with_gap(std::size_t bytes) { return (bytes / kPage + 2) * kPage; }

const std::pair<const char* const, Block>* block_at(const void* address) {
  const auto after = blocks.upper_bound(static_cast<const char*>(address));
  if (after == blocks.begin()) return nullptr;
  const auto& block = *std::prev(after);
  return address < block.first + block.second.bytes ? &block : nullptr;
}

}  // namespace

std::size_t total_bytes() { return std::stoull(setting("GPU_DOUBLE_MEMORY", "85000000000")); }
std::size_t free_bytes() { return total_bytes() - device_used; }

void open_device_memory(bool is_open) {
  if (!is_dry()) mprotect(device_start, device_end, is_open ? PROT_READ | PROT_WRITE : PROT_NONE);
}

Place place_of(const void* address) {
  const auto* block = block_at(address);
  return block != nullptr ? block->second.place : Place::pageable;
}

// New memory holds NaNs, unless nothing will be computed.
void* allocate(Place place, std::size_t bytes) {
  char* start = device_start + device_end;
  if (place == Place::pinned) {
    start = static_cast<char*>(std::calloc(bytes, 1));
    if (!is_dry()) std::memset(start, 0xFF, bytes);
  } else if (bytes > free_bytes()) {
    return nullptr;
  } else if (device_end + with_gap(bytes) > kAddressSpace) {
    complain("the double has addresses left, although it reuses none while any block is live");
    std::abort();
  } else {
    device_end += with_gap(bytes);
    device_used += bytes;
    if (!is_dry()) {
      mprotect(start, bytes, PROT_READ | PROT_WRITE);
      std::memset(start, 0xFF, bytes);
      mprotect(start, bytes, PROT_NONE);
    }
    ASAN_POISON_MEMORY_REGION(start + bytes, with_gap(bytes) - bytes);
  }
  blocks[start] = {place, bytes};
  return start;
}

bool release(Place place, void* block) {
  const auto found = blocks.find(static_cast<char*>(block));
  if (found == blocks.end() || found->second.place != place) return false;
  const std::size_t bytes = found->second.bytes;
  blocks.erase(found);
  if (place == Place::pinned) {
    std::free(block);
    return true;
  }
  madvise(block, with_gap(bytes), MADV_DONTNEED);
  ASAN_UNPOISON_MEMORY_REGION(static_cast<char*>(block) + bytes, with_gap(bytes) - bytes);
  device_used -= bytes;
  if (device_used == 0) device_end = 0;
  return true;
}

bool are_sound(const std::vector<Access>& accesses, const std::string& user) {
  for (const Access& access : accesses) {
    if (access.bytes == 0) continue;
    const auto* start = static_cast<const char*>(access.start);
    const auto* block = block_at(start);
    if (block == nullptr || block->second.place != Place::device) {
      return refuse(false, user + " gets device memory");
    }
    if (start + access.bytes > block->first + block->second.bytes) {
      return refuse(false, user + " gets buffers and a workspace that are long enough");
    }
    if (reinterpret_cast<std::uintptr_t>(start) % access.alignment != 0) {
      return refuse(false, user + " gets aligned pointers");
    }
  }
  return true;
}

}  // namespace gpu_double
