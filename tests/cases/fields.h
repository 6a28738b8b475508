// Typed access to the JSON of a case.
#pragma once

#include <spool/shape_inference.h>
#include <spool/tensor.h>

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace spool::cases {

/// Why a case fails. It is no spool::Error, so it never passes for a refusal that a case expects.
class Failure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A JSON value that knows where it is in its case. Asking for the wrong type throws a Failure.
class Field {
 public:
  static Field parse(const std::string& line);

  bool is_null() const;
  bool is_list() const;
  bool is_text() const;

  std::optional<Field> find(const std::string& key) const;
  Field operator[](const std::string& key) const;
  /// A copy in which `key` is this text, or is absent if the text is empty.
  Field with(const std::string& key, const std::string& text) const;
  /// Refuses any key but these.
  void allow_only(const std::vector<std::string>& keys) const;

  std::vector<Field> items() const;
  std::string text() const;
  bool flag() const;
  /// null is spool::unknown.
  int64_t integer() const;
  /// A list of integers, or one alone.
  Ints integers() const;
  /// A number, a bool, "nan", "inf" or "-inf".
  Scalar number() const;
  PartialShape partial_shape() const;
  /// On the CPU.
  Tensor tensor() const;

  [[noreturn]] void reject(const std::string& problem) const;

 private:
  Field(std::shared_ptr<const nlohmann::json> value, std::string path);
  Field child(const nlohmann::json& value, std::string path) const;

  std::shared_ptr<const nlohmann::json> value_;
  std::string path_;
};

}  // namespace spool::cases
