// This file draws the charts of the report as SVG.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/index.h"
#include "daemon/cli/html_report/html.h"

namespace trainerd::cli {
namespace {

constexpr double kWidth = 520;
constexpr double kHeight = 250;
constexpr double kLeft = 58;
constexpr double kRight = kWidth - 26;
constexpr double kTop = 10;
constexpr double kBottom = kHeight - 38;

std::vector<Point> downsampled(std::vector<Point> points) {
  constexpr Index kMaxPoints = 300;
  std::erase_if(points, [](Point point) { return !(std::abs(point.value) < 1e100); });
  const Index length = std::max<Index>(ceil_div(std::ssize(points), kMaxPoints), 1);
  std::vector<Point> means;
  for (Index i = 0; i * length < std::ssize(points); ++i) {
    const Range group = piece(i, length, std::ssize(points));
    Point& mean = means.emplace_back();
    for (Index n = group.begin; n < group.end; ++n) {
      mean.step += points[n].step / static_cast<double>(group.size());
      mean.value += points[n].value / static_cast<double>(group.size());
    }
  }
  return means;
}

// An axis covers a range with about five intervals between round numbers.
class Axis {
 public:
  Axis(double low, double high, double min_interval) {
    const double span = std::max({high - low, std::abs(high) / 50, 1e-12});
    const double power = std::pow(10, std::floor(std::log10(span / 5)));
    const double rough = span / 5 / power;
    interval_ = std::max(power * (rough > 5   ? 10
                                  : rough > 2 ? 5
                                  : rough > 1 ? 2
                                              : 1),
                         min_interval);
    first_ = std::floor(low / interval_) * interval_;
    intervals_ = std::max(static_cast<int>(std::ceil((high - first_) / interval_ - 1e-9)), 1);
  }

  int intervals() const { return intervals_; }
  double tick(int index) const { return std::round(first_ / interval_ + index) * interval_ + 0.0; }
  double share_of(double value) const { return (value - first_) / (intervals_ * interval_); }

 private:
  double first_;
  double interval_;
  int intervals_;
};

std::string label_of(double value) {
  return value >= 1e6   ? fmt::format("{:g}M", value / 1e6)
         : value >= 1e4 ? fmt::format("{:g}k", value / 1e3)
                        : fmt::format("{:g}", value);
}

// A Frame draws the grid and the labels of a chart, and says where a point lies in it.
struct Frame {
  Axis across;
  Axis up;

  double x(double value) const { return kLeft + (kRight - kLeft) * across.share_of(value); }
  double y(double value) const { return kBottom - (kBottom - kTop) * up.share_of(value); }

  std::string around(std::string_view title, const char* unit, const char* x_name,
                     std::string_view content) const {
    std::string svg;
    for (int i = 0; i <= up.intervals(); ++i) {
      svg += fmt::format(
          R"(<line x1="{0}" x2="{1}" y1="{2:.1f}" y2="{2:.1f}"/><text x="{0}" y="{2:.1f}" dx="-8" dy="4" text-anchor="end">{3}{4}</text>)",
          kLeft, kRight, y(up.tick(i)), label_of(up.tick(i)), unit);
    }
    const auto caption = [&](double at, double below, const std::string& text) {
      svg += fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{}</text>)", at,
                         kBottom + below, text);
    };
    for (int i = 0; i <= across.intervals(); ++i)
      caption(x(across.tick(i)), 18, label_of(across.tick(i)));
    caption((kLeft + kRight) / 2, 34, x_name);
    return fmt::format(
        "<div><h3>{0}</h3><svg viewBox=\"0 0 {1} {2}\" role=\"img\" "
        "aria-label=\"{0}\">{3}{4}</svg></div>\n",
        title, kWidth, kHeight, svg, content);
  }
};

}  // namespace

std::string chart(std::string_view title, std::vector<Curve> curves, const char* unit,
                  const char* x_name) {
  std::vector<Point> all;
  for (Curve& curve : curves) {
    curve.points = downsampled(std::move(curve.points));
    all.insert(all.end(), curve.points.begin(), curve.points.end());
  }
  if (all.empty())
    return fmt::format("<div><h3>{}</h3><p>Nothing is recorded yet.</p></div>\n", title);
  const auto [lowest, highest] = std::ranges::minmax(all, {}, &Point::value);
  // An axis starts at zero, except for accuracies, which differ only in their last digits.
  const Frame frame{
      {0, std::ranges::max(all, {}, &Point::step).step, 1},
      {*unit == '%' ? std::min(lowest.value, highest.value - 2) : std::min(lowest.value, 0.0),
       highest.value, 0}};
  std::string svg;
  for (const Curve& curve : curves) {
    constexpr std::size_t kMaxDots = 60;
    std::string line;
    for (const Point point : curve.points) {
      line += fmt::format("{:.1f},{:.1f} ", frame.x(point.step), frame.y(point.value));
      if (curve.points.size() > (curve.is_dotted ? kMaxDots : 1)) continue;
      svg += fmt::format(
          R"(<circle cx="{:.1f}" cy="{:.1f}" r="3" fill="{}"><title>{} {:.0f}: {:.4g}{}</title></circle>)",
          frame.x(point.step), frame.y(point.value), curve.colour, x_name, point.step, point.value,
          unit);
    }
    svg += fmt::format(
        R"(<polyline points="{}" fill="none" stroke="{}" stroke-width="1.6" stroke-linejoin="round" stroke-dasharray="{}"/>)",
        line, curve.colour, curve.is_dotted ? "5 3" : "none");
  }
  return frame.around(title, unit, x_name, svg);
}

std::string scatter_chart(std::string_view title, const std::vector<Point>& points) {
  constexpr Index kMaxDots = 2000;
  double low = points.front().step;
  double high = low;
  for (const Point point : points) {
    low = std::min({low, point.step, point.value});
    high = std::max({high, point.step, point.value});
  }
  const Frame frame{{low, high, 0}, {low, high, 0}};
  std::string svg =
      fmt::format(R"(<path d="M{:.1f},{:.1f} L{:.1f},{:.1f}" stroke="{}" stroke-dasharray="5 3"/>)",
                  frame.x(low), frame.y(low), frame.x(high), frame.y(high), kColours.back());
  for (Index i = 0; i < std::ssize(points); i += ceil_div(std::ssize(points), kMaxDots)) {
    svg += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.5" fill="{}" fill-opacity=".5"/>)",
                       frame.x(points[i].step), frame.y(points[i].value), kColours[0]);
  }
  return frame.around(title, "", "true value", svg);
}

}  // namespace trainerd::cli
