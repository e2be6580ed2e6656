// Meson compiles only source files, so this one stands for the header: see meson.build.

#include "precompiled.h"
