// LATE_FUNCTION(name) declares a pointer to a function of a library that is loaded with dlopen. A
// `find_function(const char*)` must be in scope to look up its address.
#pragma once

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name that is declared.
#define LATE_FUNCTION(name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(find_function(#name))
// NOLINTEND(bugprone-macro-parentheses)
