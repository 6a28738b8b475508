// The vocabulary that pools and convolutions share.
#pragma once

#include <spool/margins.h>

#include <string_view>

namespace SPOOL_API spool {

/// The order of a tensor's axes: any arrangement of C, the spatial letters W, HW or DHW, and
/// optionally N, such as "NCHW", "NWC" or "HWC". It fixes the rank. Lists with one entry for each
/// spatial dim, and a filter's spatial dims, are in the order D, H, W whatever the layout.
class Layout {
 public:
  /// "NHWC".
  constexpr Layout() = default;
  Layout(std::string_view letters);
  Layout(const char* letters) : Layout(std::string_view(letters)) {}
  Layout(const std::string& letters) : Layout(std::string_view(letters)) {}

  std::string_view letters() const& { return letters_.data(); }
  std::string letters() const&& { return letters_.data(); }
  bool operator==(const Layout&) const = default;

 private:
  std::array<char, 6> letters_ = {'N', 'H', 'W', 'C'};
};

/// `Padding::valid`, `Padding::same`, `1` for every side, `{1, 2}` for each spatial dim, or
/// `{{1, 2}, {0, 1}}` for each side of each.
class Padding {
 public:
  enum class Kind : uint8_t {
    /// None.
    valid,
    /// Just enough for ceil(size / stride) outputs; an odd element goes at the end.
    same,
    margins,
  };
  static const Padding valid;
  static const Padding same;

  constexpr Padding() = default;
  constexpr Padding(int64_t every_side) : kind_(Kind::margins), margins_{every_side} {}
  constexpr Padding(std::initializer_list<Margin> margins)
      : kind_(Kind::margins), margins_(margins) {}
  constexpr Padding(const Margins& margins) : kind_(Kind::margins), margins_(margins) {}

  constexpr Kind kind() const { return kind_; }
  /// One for all spatial dims, or one for each.
  constexpr const Margins& margins() const& { return margins_; }
  constexpr Margins margins() const&& { return margins_; }

 private:
  constexpr explicit Padding(Kind kind) : kind_(kind) {}

  Kind kind_ = Kind::valid;
  Margins margins_;
};

inline constexpr Padding Padding::valid{Kind::valid};
inline constexpr Padding Padding::same{Kind::same};

/// How a pool rounds its output size. Any but `automatic` needs numeric padding, such as 0.
enum class Rounding : uint8_t {
  /// Down, or as `Padding::same` says.
  automatic,
  floor,
  /// Up, but a last window that would start beyond the input is dropped.
  ceil,
  /// Half up, likewise.
  round,
};

}  // namespace spool
