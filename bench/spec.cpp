#include "bench/spec.h"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

namespace bench {

template <class T>
const T& Spec::field(const std::string& key, const char* kind) const {
  const auto found = fields_.find(key);
  if (found == fields_.end() || !std::holds_alternative<T>(found->second)) {
    throw Error("workload", "needs \"" + key + "\" as " + kind);
  }
  return std::get<T>(found->second);
}

bool Spec::has_text(const std::string& key) const {
  return has(key) && std::holds_alternative<std::string>(fields_.at(key));
}

std::string Spec::text(const std::string& key) const { return field<std::string>(key, "a string"); }

std::string Spec::text(const std::string& key, const std::string& otherwise) const {
  return has(key) ? text(key) : otherwise;
}

Ints Spec::ints(const std::string& key) const {
  return field<Ints>(key, "an integer or a list of them");
}

Ints Spec::ints(const std::string& key, const Ints& otherwise) const {
  return has(key) ? ints(key) : otherwise;
}

DType Spec::dtype(const std::string& key) const {
  using enum DType;
  const std::string name = text(key, "f32");
  for (const DType dtype : {f32, f64, i32, i64, u8, boolean}) {
    if (name == to_string(dtype)) return dtype;
  }
  throw Error(key, "is \"" + name + "\", but must be f32, f64, i32, i64, u8 or bool");
}

namespace {

using Json = nlohmann::ordered_json;

Spec::Field to_field(const std::string& key, const Json& value) {
  if (value.is_string()) return value.get<std::string>();
  Ints list;
  for (const Json& item : value) {  // A bare number iterates as itself.
    if (!item.is_number_integer()) {
      throw Error(key, "is " + value.dump() + ", but must be a string, or one or more integers");
    }
    list.push_back(item.get<int64_t>());
  }
  return list;
}

std::vector<Spec> parse_specs(std::istream& file) {
  std::vector<Spec> specs;
  for (const Json& group : Json::parse(file)) {
    for (const Json& entry : group) {
      std::map<std::string, Spec::Field> fields;
      for (const auto& [key, value] : entry.items()) fields.emplace(key, to_field(key, value));
      const std::string name = specs.emplace_back(std::move(fields)).name();
      if (std::ranges::count(specs, name, &Spec::name) > 1) throw Error(name, "appears twice");
    }
  }
  return specs;
}

}  // namespace

std::vector<Spec> read_specs(const std::string& path, const std::vector<std::string>& names) {
  std::ifstream file(path);
  if (!file) throw Error(path, "cannot be opened");
  std::vector<Spec> all;
  try {
    all = parse_specs(file);
  } catch (const std::exception& error) {
    throw Error(path, error.what());
  }
  if (names.empty()) return all;

  std::vector<Spec> chosen;
  for (const std::string& name : names) {
    const auto found = std::ranges::find(all, name, &Spec::name);
    if (found == all.end()) throw Error(path, "has no workload named " + name);
    chosen.push_back(*found);
  }
  return chosen;
}

}  // namespace bench
