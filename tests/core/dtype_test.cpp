#include <tuple>

#include "core/elements.h"
#include "tests/support/check.h"

namespace spool::testing {
namespace {

static_assert(Element<bool> && !Element<detail::Half> && !Element<int16_t> &&
              !Element<const float>);
static_assert(dtype_of<double> == DType::f64 && dtype_of<uint8_t> == DType::u8);

TEST_CASE("dtypes keep their values, names, sizes and kinds") {
  const auto facts = [](DType dtype) {
    return std::tuple(static_cast<int>(dtype), to_string(dtype), size_of(dtype),
                      is_floating(dtype));
  };
  CHECK(facts(DType::f32) == std::tuple(0, "f32", 4, true));
  CHECK(facts(DType::f64) == std::tuple(1, "f64", 8, true));
  CHECK(facts(DType::f16) == std::tuple(2, "f16", 2, true));
  CHECK(facts(DType::bf16) == std::tuple(3, "bf16", 2, true));
  CHECK(facts(DType::i32) == std::tuple(4, "i32", 4, false));
  CHECK(facts(DType::i64) == std::tuple(5, "i64", 8, false));
  CHECK(facts(DType::u8) == std::tuple(6, "u8", 1, false));
  CHECK(facts(DType::boolean) == std::tuple(7, "bool", 1, false));
}

TEST_CASE("a dtype switch refuses a dtype outside its list") {
  const auto bytes = [](auto element) { return sizeof(element); };
  CHECK(detail::visit_float(DType::f64, bytes) == 8);
  CHECK(detail::visit_number(DType::u8, bytes) == 1);
  CHECK(detail::visit_any(DType::bf16, bytes) == 2);
  CHECK_REFUSED(detail::visit_float(DType::i64, bytes), "f32 or f64", "i64");
  for (const DType dtype : {DType::f16, DType::bf16, DType::boolean}) {
    CHECK_REFUSED(detail::visit_float(dtype, bytes), "f32 or f64", to_string(dtype));
    CHECK_REFUSED(detail::visit_number(dtype, bytes), "integer", to_string(dtype));
  }
  CHECK_REFUSED(detail::visit_any(DType{200}, bytes), "unknown");
}

}  // namespace
}  // namespace spool::testing
