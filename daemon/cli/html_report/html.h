// These are the building blocks of the HTML report: escaped text, tables, SVG charts and the page.
#pragma once

#include <array>
#include <string>
#include <vector>

namespace trainerd::cli {

// Escapes a user's text, so that it is safe in an element or a quoted attribute.
std::string html(std::string_view text);
std::string as_data_url(std::string_view type, std::string_view bytes);
std::string percent(double share);
// This shows tags or values that have "|" between them.
std::string html_list(std::string_view text);

constexpr std::array kColours{"#2f6fde", "#e0733c", "#2a9d6f", "#b455c4",
                              "#c9a227", "#2aa5b8", "#d6456b", "#7d8696"};
// This is the small square that shows a curve's colour.
std::string key_of(const char* colour);

// The cells are HTML. A title that begins with '>' marks a column of numbers.
std::string table(const std::vector<std::string>& titles,
                  const std::vector<std::vector<std::string>>& rows);

struct Point {
  double step;  // This is the horizontal coordinate.
  double value;
};

struct Curve {
  std::vector<Point> points;
  std::string colour;
  bool is_dotted = false;  // The line is dashed, and has a dot at each point.
};

// The titles are HTML. A long curve is averaged down to the picture's width.
std::string chart(std::string_view title, std::vector<Curve> curves, const char* unit = "",
                  const char* x_name = "step");
// This draws a dot for each point, and the diagonal on which both coordinates are equal.
std::string scatter_chart(std::string_view title, const std::vector<Point>& points);

// The page runs no script and loads nothing, so it can be mailed or opened offline.
std::string document(std::string_view title, std::string_view body);

}  // namespace trainerd::cli
