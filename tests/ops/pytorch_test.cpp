// Values and gradients against those of record_pytorch.py, whose loops these follow.
#include <spool/spool.h>

#include "tests/ops/decomposition.h"
#include "tests/support/paths.h"

namespace spool::testing::pytorch {
namespace {

constexpr std::array reductions = {Reduction::mean, Reduction::sum, Reduction::none};

Tensor recorded(const std::string& name, DType dtype = DType::f64) {
  static const TensorMap values =
      load_safetensors(source_path("tests/ops/pytorch_values.safetensors"));
  const Tensor& x = values.at(name);
  return placed(is_floating(x.dtype()) ? cast(x, dtype) : x);
}

/// Checks a family's calls, one after another.
struct Family {
  std::string name;
  std::string input = "x";
  int64_t position = 0;

  /// Each of `ways` is the next call.
  void check(const std::vector<Function>& ways) {
    const int64_t start = position;
    for (const Function& f : ways) {
      for (const DType dtype : {DType::f32, DType::f64}) {
        position = start;
        const Tensor x = recorded(input, dtype);
        const Tensor gradient = grad([&](Tensor at) { return sum(sin(f(at))); })(x);
        for (const Tensor& actual : {Tensor(f(x)), gradient}) {
          const Tensor expected = slice(recorded(name, dtype), position, position + actual.numel());
          position += actual.numel();
          CHECK(is_close(flatten(actual), expected,
                         dtype == DType::f32 ? Tolerance{1e-4, 2e-5} : default_tolerance(dtype)));
        }
      }
    }
  }

  bool is_done() const { return position == recorded(name).numel(); }
};

Tensor swapped(const Tensor& x) { return transpose(x, {0, 2, 1}); }

TEST_CASE("sort and top_k match PyTorch") {
  Family family{"sorts"};
  for (const int axis : {0, 1, 2}) {
    for (const bool down : {false, true}) {
      family.check({[&](Tensor x) { return sort(x, axis, {.descending = down}).values; }});
      family.check({[&](Tensor x) { return top_k(x, 2, axis, {.largest = down}).values; }});
    }
  }
  CHECK(family.is_done());
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32, DType::f64}) {
    const Tensor ties = recorded("ties", dtype);
    CHECK(is_close(argsort(ties), recorded("ascending")));
    CHECK(is_close(argsort(ties, -1, {.descending = true}), recorded("descending")));
  }
}

TEST_CASE("tril and triu match PyTorch") {
  Family family{"triangles"};
  for (const int diagonal : {-9, -2, 0, 1, 9}) {
    for (const auto keep : {tril, triu})
      family.check({[&](Tensor x) { return keep(x, diagonal); }});
  }
  CHECK(family.is_done());
}

TEST_CASE("cross_entropy matches PyTorch, with its classes first or last") {
  Family family{"cross_entropies"};
  for (const bool has_labels : {true, false}) {
    for (const bool weighted : {false, true}) {
      for (const double smoothing : {0.0, 0.2, 1.0}) {
        for (const Reduction reduction : reductions) {
          INFO(has_labels, weighted, " ", smoothing, " ", static_cast<int>(reduction));
          const auto loss = [&](const Tensor& x, int axis) {
            Tensor target = recorded(has_labels ? "labels" : "chances", x.dtype());
            if (!has_labels && axis != 1) target = swapped(target);
            return cross_entropy(
                x, target,
                {.reduction = reduction,
                 .label_smoothing = smoothing,
                 .class_weights = weighted ? recorded("class_weights", x.dtype()) : Tensor(),
                 .ignore_index = has_labels ? std::optional(-100) : std::nullopt,
                 .class_axis = axis});
          };
          family.check({[&](Tensor x) { return loss(x, 1); },
                        [&](Tensor x) { return loss(swapped(x), -1); }});
        }
      }
    }
  }
  CHECK(family.is_done());
}

TEST_CASE("pos_weight matches PyTorch") {
  Family family{"binary_losses"};
  for (const Reduction reduction : reductions) {
    family.check({[&](Tensor x) {
      return binary_cross_entropy_with_logits(
          x, recorded("chances", x.dtype()),
          {.reduction = reduction, .pos_weight = recorded("pos_weight", x.dtype())});
    }});
  }
  CHECK(family.is_done());
}

TEST_CASE("bilinear and bicubic resizes match PyTorch") {
  Family family{"resizes", "image"};
  for (const auto resize : {resize_bilinear, resize_bicubic}) {
    for (const bool antialias : {false, true}) {
      for (const auto alignment : {PixelAlignment::automatic, PixelAlignment::corners}) {
        for (const Ints& size : {Ints{4, 7}, Ints{13, 3}, Ints{3, 2}, Ints{1, 4}}) {
          INFO(antialias, " ", static_cast<int>(alignment), " ", to_string(size));
          family.check({[&](Tensor x) {
            return resize(x, size,
                          {.layout = "NCHW", .alignment = alignment, .antialias = antialias});
          }});
        }
      }
    }
  }
  CHECK(family.is_done());
}

TEST_CASE("local_response_norm matches PyTorch, with its channels first or last") {
  Family family{"response_norms"};
  const auto check = [&](int64_t size, const LocalResponseNormOptions& last) {
    LocalResponseNormOptions first = last;
    first.channel_axis = 1;
    family.check({[&](Tensor x) { return local_response_norm(x, size, first); },
                  [&](Tensor x) { return swapped(local_response_norm(swapped(x), size, last)); }});
  };
  check(5, {});
  for (const int size : {1, 2, 3, 4, 12}) check(size, {.alpha = 0.3, .beta = 0.6, .k = 2});
  CHECK(family.is_done());
}

}  // namespace
}  // namespace spool::testing::pytorch
