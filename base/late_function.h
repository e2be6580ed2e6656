#pragma once

// A member with the name and type of a function whose library is loaded at run time. A
// `find_function(name)` in scope gives its address.
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name that is declared.
#define LATE_FUNCTION(name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(find_function(#name))
// NOLINTEND(bugprone-macro-parentheses)
