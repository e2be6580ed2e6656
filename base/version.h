#pragma once

namespace trainerd {

constexpr const char* kVersion = TRAINERD_VERSION;  // From meson.build.

}  // namespace trainerd
