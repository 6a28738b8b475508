// Draws metrics as SVG: charts one below the other, over a shared range of steps.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "nn/report/metrics_state.h"

namespace spool::detail {
namespace {

constexpr int chart_height = 280;
constexpr int plot_left = 70;
constexpr int plot_right = 600;
constexpr int plot_top = 40;
constexpr int plot_bottom = 235;
constexpr int legend_left = plot_right + 44;  // Clear of the last step's label.
constexpr int name_left = legend_left + 32;
constexpr int name_height = 18;
// Names and titles are in a monospace font, so that their widths are known.
constexpr int name_letter_width = 8;
constexpr int title_letter_width = 10;
// Colour-blind readers can tell these apart.
constexpr std::array curve_colours = {"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"};
constexpr std::array curve_dashes = {"none", "8 4", "1 3", "8 3 1 3", "4 4", "14 4", "4 3 1 3 1 3"};

using Chart = std::vector<const SeriesByName::value_type*>;

std::string xml_text(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    switch (letter) {
      case '&': escaped += "&amp;"; break;
      case '<': escaped += "&lt;"; break;
      case '>': escaped += "&gt;"; break;
      // XML has no way to write most control characters.
      default: escaped += static_cast<uint8_t>(letter) < ' ' ? ' ' : letter;
    }
  }
  for (const char* forbidden : {"\uFFFE", "\uFFFF"}) {
    for (std::size_t at = 0; (at = escaped.find(forbidden, at)) != std::string::npos;) {
      escaped.replace(at, 3, " ");
    }
  }
  return escaped;
}

// False for NaN, and for values so large that the distance between two could overflow.
bool is_drawable(double value) { return std::abs(value) < 1e300; }

struct ValueRange {
  double low = INFINITY;
  double high = -INFINITY;

  void include(double value) {
    if (!is_drawable(value)) return;
    low = std::min(low, value);
    high = std::max(high, value);
  }
};

/// Covers a range with about five ticks at round numbers, and maps it onto pixels.
class ChartAxis {
 public:
  ChartAxis(ValueRange range, double least_spacing, int first_pixel, int last_pixel)
      : first_pixel_(first_pixel), last_pixel_(last_pixel) {
    if (range.low > range.high) range = {0, 1};
    const double rough =
        std::max({(range.high - range.low) / 6, std::abs(range.high) * 1e-4, least_spacing});
    const double decade = std::pow(10, std::floor(std::log10(rough)));
    const double digit = rough / decade;
    spacing_ = decade * (digit <= 1 ? 1 : digit <= 2 ? 2 : digit <= 5 ? 5 : 10);
    first_tick_ = std::floor(range.low / spacing_);
    intervals_ = std::max(1, static_cast<int>(std::ceil(range.high / spacing_) - first_tick_));
  }

  std::vector<double> ticks() const {
    std::vector<double> values;
    for (int i = 0; i <= intervals_; ++i) values.push_back((first_tick_ + i) * spacing_);
    return values;
  }

  double pixel(double value) const {
    return first_pixel_ +
           (value / spacing_ - first_tick_) / intervals_ * (last_pixel_ - first_pixel_);
  }

 private:
  int first_pixel_;
  int last_pixel_;
  double spacing_;
  double first_tick_;  ///< In spacings.
  int intervals_;
};

std::string draw_text(double x, double y, std::string_view attributes, std::string_view text) {
  return fmt::format("<text x='{:.1f}' y='{:.1f}' {}>{}</text>\n", x, y, attributes,
                     xml_text(text));
}

std::string draw_grid(const ChartAxis& steps, const ChartAxis& values) {
  std::string lines;
  std::string labels =
      draw_text((plot_left + plot_right) / 2.0, plot_bottom + 36, "text-anchor='middle'", "step");
  for (const double step : steps.ticks()) {
    const double x = steps.pixel(step);
    lines += fmt::format("M{:.1f} {}V{}", x, plot_top, plot_bottom);
    labels += draw_text(x, plot_bottom + 18, "text-anchor='middle'", fmt::format("{:.0f}", step));
  }
  for (const double value : values.ticks()) {
    const double y = values.pixel(value);
    lines += fmt::format("M{} {:.1f}H{}", plot_left, y, plot_right);
    labels += draw_text(plot_left - 8, y + 4, "text-anchor='end'", fmt::format("{:.6g}", value));
  }
  return fmt::format("<path d='{}' stroke='#ddd' fill='none'/>\n{}", lines, labels);
}

struct CurvePoint {
  double x;
  double y;
  bool joined;  ///< To the point before it.
};

// The lowest and the highest value in each column of pixels, which is all that a line can show. A
// value that cannot be drawn leaves a gap.
std::vector<CurvePoint> visible_points(const Series& series, const ChartAxis& steps,
                                       const ChartAxis& values) {
  const auto x_of = [&](auto item) { return steps.pixel(static_cast<double>(item->first)); };
  std::vector<CurvePoint> points;
  bool joined = false;
  for (auto next = series.begin(); next != series.end();) {
    const double column = std::floor(x_of(next));
    joined = joined && is_drawable(next->second);
    auto low = series.end();
    auto high = series.end();
    for (; next != series.end() && std::floor(x_of(next)) == column; ++next) {
      if (!is_drawable(next->second)) continue;
      if (low == series.end() || next->second < low->second) low = next;
      if (high == series.end() || next->second >= high->second) high = next;
    }
    if (low == series.end()) continue;
    const auto [first, second] =
        low->first < high->first ? std::pair(low, high) : std::pair(high, low);
    points.push_back({x_of(first), values.pixel(first->second), joined});
    if (second != first) points.push_back({x_of(second), values.pixel(second->second), true});
    joined = is_drawable(std::prev(next)->second);
  }
  return points;
}

// A short series has a dot on each point, and any has one where no line would show the point.
std::string draw_series(const std::vector<CurvePoint>& points, std::string_view stroke,
                        const char* colour) {
  std::string line;
  std::string dots;
  for (std::size_t i = 0; i < points.size(); ++i) {
    const auto [x, y, joined] = points[i];
    line += fmt::format("{}{:.1f} {:.1f}", joined ? 'L' : 'M', x, y);
    if (points.size() <= 30 || !(joined || (i + 1 < points.size() && points[i + 1].joined))) {
      dots += fmt::format("<circle cx='{:.1f}' cy='{:.1f}' r='3' fill='{}'/>\n", x, y, colour);
    }
  }
  return fmt::format("<path d='{}' {}/>\n{}", line, stroke, dots);
}

std::string draw_chart(std::string_view title, const Chart& chart, const ChartAxis& steps) {
  ValueRange range;
  for (const auto* named : chart) {
    for (const auto& [step, value] : named->second) range.include(value);
  }
  const bool all_zero = range.low == 0 && range.high == 0;
  const ChartAxis values(range, all_zero ? 1 : 1e-300, plot_bottom, plot_top);
  std::string svg = draw_text(plot_left, plot_top - 12,
                              "font-family='monospace' font-size='15' font-weight='bold'", title);
  svg += draw_grid(steps, values);
  for (std::size_t i = 0; i < chart.size(); ++i) {
    const char* colour = curve_colours[i % curve_colours.size()];
    const std::string stroke = fmt::format(
        "stroke='{}' stroke-dasharray='{}' stroke-linejoin='round' stroke-linecap='round' "
        "fill='none'",
        colour, curve_dashes[i / curve_colours.size() % curve_dashes.size()]);
    svg += draw_series(visible_points(chart[i]->second, steps, values), stroke, colour);
    const int y = plot_top + 10 + name_height * static_cast<int>(i);
    svg += fmt::format("<path d='M{} {}H{}' {}/>\n", legend_left, y - 4, name_left - 6, stroke);
    svg += draw_text(name_left, y, fmt::format("font-family='monospace' fill='{}'", colour),
                     chart[i]->first);
  }
  return svg;
}

}  // namespace

std::string draw_curves(const SeriesByName& series) {
  std::map<std::string, Chart> charts;
  ValueRange range;
  int64_t width = legend_left;
  for (const auto& named : series) {
    const std::string title = named.first.substr(named.first.rfind('/') + 1);
    charts[title].push_back(&named);
    width = std::max<int64_t>({width, name_left + name_letter_width * (std::ssize(named.first) + 1),
                               plot_left + title_letter_width * std::ssize(title)});
    for (const auto& [step, value] : named.second) range.include(static_cast<double>(step));
  }
  const ChartAxis steps(range, 1, plot_left, plot_right);
  std::string body;
  int64_t height = 0;
  for (auto& [title, chart] : charts) {
    // A dense curve would hide a sparse one that lay under it.
    std::ranges::sort(chart, {}, [](auto* named) {
      return std::pair(-std::ssize(named->second), std::string_view(named->first));
    });
    body += fmt::format("<g transform='translate(0 {})'>\n{}</g>\n", height,
                        draw_chart(title, chart, steps));
    height += std::max<int64_t>(chart_height, plot_top + name_height * (std::ssize(chart) + 1));
  }
  return fmt::format(
      "<svg xmlns='http://www.w3.org/2000/svg' width='{0}' height='{1}' viewBox='0 0 {0} {1}' "
      "font-family='sans-serif' font-size='12' fill='#333'>\n"
      "<rect width='100%' height='100%' fill='white'/>\n{2}</svg>\n",
      width, std::max<int64_t>(height, chart_height), body);
}

}  // namespace spool::detail
