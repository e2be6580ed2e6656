// These short names keep the rows of the flag tables short.
#pragma once

#include "daemon/config/flags.h"

namespace trainerd::config::flag_types {

using Scope = Flag::Scope;
using Kind = Flag::Type::Kind;

constexpr Flag::Type integer(double least, double most) { return {Kind::integer, least, most}; }
constexpr Flag::Type real(double least, double most) { return {Kind::real, least, most}; }
constexpr Flag::Type size_up_to(double most) { return {Kind::size, 1, most}; }
constexpr Flag::Type choice(const char* choices) { return {Kind::choice, 0, 0, choices}; }

constexpr Flag::Type kBoolean{Kind::boolean};
constexpr Flag::Type kText{Kind::text};
constexpr Flag::Type kPath{Kind::path};
constexpr Flag::Type kList{Kind::list};
constexpr Flag::Type kProcesses = integer(0, 1024);
constexpr Flag::Type kCount = integer(0, 4e9);  // The random generator counts steps in 32 bits.
constexpr Flag::Type kAmount = real(0, 1e38);
constexpr Flag::Type kFraction = real(0, 1);
constexpr Flag::Type kEpochs = real(0, 1e6);

}  // namespace trainerd::config::flag_types
