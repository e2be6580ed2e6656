// The build passes in trainerd's version from meson.build.
#pragma once

namespace trainerd {

constexpr const char* kVersion = TRAINERD_VERSION;

}  // namespace trainerd
