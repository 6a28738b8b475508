// Builds error messages with fmt. Spool's own types format as their to_string.
#pragma once

#include <fmt/core.h>
#include <spool/tensor.h>

#include <string_view>

#if FMT_VERSION >= 110000
#include <fmt/format.h>  // From fmt 11 on, core.h alone cannot format.
#endif

namespace spool::detail {

/// A higher layer may specialise this for a type of its own.
template <class T>
inline constexpr bool formats_by_to_string =
    std::same_as<T, Shape> || std::same_as<T, Ints> || std::same_as<T, DType> ||
    std::same_as<T, Device> || std::same_as<T, TensorSpec>;

[[noreturn]] SPOOL_API void throw_formatted(std::string_view subject, fmt::string_view format,
                                            fmt::format_args arguments);

/// Throws Error("subject: problem"). Give the values, the rule and the likely remedy.
template <class... Args>
[[noreturn]] void fail(std::string_view subject, fmt::format_string<const Args&...> problem,
                       const Args&... arguments) {
#if FMT_VERSION >= 110000
  throw_formatted(subject, problem.get(), fmt::make_format_args(arguments...));
#else
  throw_formatted(subject, problem, fmt::make_format_args(arguments...));
#endif
}

}  // namespace spool::detail

template <class T>
  requires spool::detail::formats_by_to_string<T>
struct fmt::formatter<T> {
  constexpr auto parse(format_parse_context& context) { return context.begin(); }
  auto format(const T& value, format_context& context) const {
    return fmt::format_to(context.out(), "{}", to_string(value));
  }
};
