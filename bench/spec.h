// One entry of a workloads file.
#pragma once

#include <spool/spool.h>

#include <map>
#include <string>
#include <variant>
#include <vector>

namespace bench {

using namespace spool;

/// Its getters throw for a field that is missing or of another type.
class Spec {
 public:
  using Field = std::variant<std::string, Ints>;

  explicit Spec(std::map<std::string, Field> fields) : fields_(std::move(fields)) {}

  std::string name() const { return text("name"); }
  bool has(const std::string& key) const { return fields_.contains(key); }
  bool has_text(const std::string& key) const;
  std::string text(const std::string& key) const;
  std::string text(const std::string& key, const std::string& otherwise) const;
  /// A bare integer is a list of one.
  Ints ints(const std::string& key) const;
  Ints ints(const std::string& key, const Ints& otherwise) const;
  /// f32 unless given.
  DType dtype(const std::string& key = "dtype") const;

 private:
  template <class T>
  const T& field(const std::string& key, const char* kind) const;

  std::map<std::string, Field> fields_;
};

/// The entries of every group in the file's order, or else those of the given names.
std::vector<Spec> read_specs(const std::string& path, const std::vector<std::string>& names);

}  // namespace bench
