// No accessor of a temporary returns a reference into it.
#include <spool/spool.h>

#include "tests/support/check.h"

namespace spool::testing {
namespace {

#define GIVES_A_COPY(expression) static_assert(!std::is_reference_v<decltype(expression)>)

GIVES_A_COPY(std::declval<Gradients>()[std::declval<Parameter>()]);
GIVES_A_COPY(std::declval<const Gradients>()[std::declval<Tensor>()]);
GIVES_A_COPY(std::declval<Gradients>() += Gradients());
GIVES_A_COPY(std::declval<Tensor>().spec());
GIVES_A_COPY(std::declval<Tensor>().shape());
GIVES_A_COPY(std::declval<Ints>()[0]);
GIVES_A_COPY(std::declval<Margins>()[0]);
GIVES_A_COPY(std::declval<Padding>().margins());
GIVES_A_COPY(std::declval<BlockShape>().sizes());
GIVES_A_COPY(std::declval<Parameter>().name());
GIVES_A_COPY(std::declval<Generator>().state());
GIVES_A_COPY(std::declval<Schedule>().description());
GIVES_A_COPY(std::declval<Linear>().weight());
GIVES_A_COPY(std::declval<Conv>().bias());
GIVES_A_COPY(std::declval<BatchNorm>().running_mean());
GIVES_A_COPY(std::declval<BatchNorm>().running_var());
static_assert(std::is_same_v<decltype(std::declval<Layout>().letters()), std::string>);

TEST_CASE("what is taken from a temporary outlives it") {
  const Parameter w("w", full({100}, 3));
  Tape tape({w});
  const Tensor& g = tape.gradient(sum(square(w.value())))[w];
  int64_t elements = 1;
  for (const int64_t dim : zeros({4, 5}).shape()) elements *= dim;
  const auto first = DataLoader(g, {}).begin();
  CHECK(has_same_bits(g, full({100}, 6)));
  CHECK(elements == 20);
  CHECK((*first).inputs.item() == 6);
}

}  // namespace
}  // namespace spool::testing
