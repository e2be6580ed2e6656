// These are the building blocks of the HTML report: escaped text, tables, SVG charts and the page.
#pragma once

#include <string>
#include <vector>

namespace trainerd::cli {

// Escapes a user's text, so that it is safe in an element or a quoted attribute.
std::string html(std::string_view text);
std::string as_data_url(std::string_view type, std::string_view bytes);
std::string percent(double share);

// The cells are HTML. A title that begins with '>' marks a column of numbers.
std::string table(const std::vector<std::string>& titles,
                  const std::vector<std::vector<std::string>>& rows);

struct Point {
  double step;
  double value;
};

struct Curve {
  std::vector<Point> points;
  std::string colour;
  bool is_dotted = false;  // The line is dashed, and has a dot at each point.
};

// Plots curves against the step. A long curve is averaged down to the picture's width.
std::string chart(std::string_view title, std::vector<Curve> curves, const char* unit = "");

// The page runs no script and loads nothing, so it can be mailed or opened offline.
std::string document(std::string_view title, std::string_view body);

}  // namespace trainerd::cli
