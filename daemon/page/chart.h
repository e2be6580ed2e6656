#pragma once

#include <string>
#include <vector>

namespace trainerd {

struct Point {
  double step;
  double value;
};

struct Curve {
  std::vector<Point> points;
  std::string colour;
  bool is_dotted = false;  // Dashed, with a dot at each point.
};

// An SVG under its title, over steps. A long curve is averaged down to the picture's width.
std::string chart(std::string_view title, std::vector<Curve> curves, const char* unit = "");

}  // namespace trainerd
