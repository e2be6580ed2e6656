// This file draws the line charts of the report as SVG.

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
  double tick(int index) const { return first_ + index * interval_; }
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

}  // namespace

std::string chart(std::string_view title, std::vector<Curve> curves, const char* unit) {
  std::vector<Point> all;
  for (Curve& curve : curves) {
    curve.points = downsampled(std::move(curve.points));
    all.insert(all.end(), curve.points.begin(), curve.points.end());
  }
  if (all.empty())
    return fmt::format("<div><h3>{}</h3><p>Nothing is recorded yet.</p></div>\n", title);
  const auto [lowest, highest] = std::ranges::minmax(all, {}, &Point::value);
  const Axis steps(0, std::ranges::max(all, {}, &Point::step).step, 1);
  // An axis starts at zero, except for accuracies, which differ only in their last digits.
  const Axis values(
      *unit == '%' ? std::min(lowest.value, highest.value - 2) : std::min(lowest.value, 0.0),
      highest.value, 0);
  const auto x = [&](double step) { return kLeft + (kRight - kLeft) * steps.share_of(step); };
  const auto y = [&](double value) { return kBottom - (kBottom - kTop) * values.share_of(value); };

  std::string svg;
  for (int i = 0; i <= values.intervals(); ++i) {
    svg += fmt::format(
        R"(<line x1="{0}" x2="{1}" y1="{2:.1f}" y2="{2:.1f}"/><text x="{0}" y="{2:.1f}" dx="-8" dy="4" text-anchor="end">{3}{4}</text>)",
        kLeft, kRight, y(values.tick(i)), label_of(values.tick(i)), unit);
  }
  const auto caption = [&](double at, double below, const std::string& text) {
    svg += fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{}</text>)", at,
                       kBottom + below, text);
  };
  for (int i = 0; i <= steps.intervals(); ++i)
    caption(x(steps.tick(i)), 18, label_of(steps.tick(i)));
  caption((kLeft + kRight) / 2, 34, "step");
  for (const Curve& curve : curves) {
    constexpr std::size_t kMaxDots = 60;
    std::string line;
    for (const Point point : curve.points) {
      line += fmt::format("{:.1f},{:.1f} ", x(point.step), y(point.value));
      if (curve.points.size() > (curve.is_dotted ? kMaxDots : 1)) continue;
      svg += fmt::format(
          R"(<circle cx="{:.1f}" cy="{:.1f}" r="3" fill="{}"><title>step {:.0f}: {:.4g}{}</title></circle>)",
          x(point.step), y(point.value), curve.colour, point.step, point.value, unit);
    }
    svg += fmt::format(
        R"(<polyline points="{}" fill="none" stroke="{}" stroke-width="1.6" stroke-linejoin="round" stroke-dasharray="{}"/>)",
        line, curve.colour, curve.is_dotted ? "5 3" : "none");
  }
  return fmt::format(
      "<div><h3>{0}</h3><svg viewBox=\"0 0 {1} {2}\" role=\"img\" "
      "aria-label=\"{0}\">{3}</svg></div>\n",
      title, kWidth, kHeight, svg);
}

}  // namespace trainerd::cli
