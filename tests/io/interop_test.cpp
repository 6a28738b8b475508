#include <spool/eigen.h>

#include "tests/io/dlpack_1.h"
#include "tests/io/samples.h"

namespace spool::testing {
namespace {

const void* address_of(const Tensor& x) { return detail::TensorAccess::data(x); }

/// Another framework's 2x3 array.
struct Producer {
  std::array<float, 7> values = {1, 2, 3, 4, 5, 6, 7};
  std::array<int64_t, 2> shape = {2, 3};
  int deletions = 0;
  DLManagedTensor managed = {
      {values.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape.data(), nullptr, 0},
      this,
      [](DLManagedTensor* self) { ++static_cast<Producer*>(self->manager_ctx)->deletions; }};
};

TEST_CASE("eigen: a tensor is viewed in place") {
  const Tensor x = tensor<double>({1, 2, 3, 4, 5, 6}, {2, 3});
  CHECK(as_eigen<double>(x).data() == address_of(x));
  CHECK(as_eigen<double>(x)(1, 0) == 4);
  const Tensor column = tensor<double>({1, 2, 3});
  CHECK(as_eigen<double>(column).rows() == 3);
  const Tensor cube = tensor<double>({1}, {1, 1, 1});
  CHECK_REFUSED(as_eigen<double>(cube), "as_eigen", "[1,1,1]");
  const Tensor single = scalar(1.0F);
  CHECK_REFUSED(as_eigen<double>(single), "f64", "f32");
}

TEST_CASE("eigen: a view outlasts the tensor that it was made of") {
  Tensor x = tensor<double>({1, 2, 3, 4, 5, 6}, {2, 3});
  const auto view = as_eigen<double>(x);
  CHECK(!detail::TensorAccess::is_sole_owner(x));
  x = zeros({2, 3}, {.dtype = DType::f64});
  CHECK((view * view.transpose() + 2 * view.leftCols(2)).sum() == 179);
  const Eigen::Ref<const RowMajorMatrix<double>> same = view;
  CHECK(has_values(from_eigen(view), {1, 2, 3, 4, 5, 6}));
  CHECK(same.data() == view.data());
}

TEST_CASE("eigen: matrices, expressions and vectors become tensors") {
  Eigen::MatrixXd matrix{{1, 2, 3}, {4, 5, 6}};
  const Tensor x = from_eigen(matrix);
  CHECK(has_same_bits(from_eigen(matrix.array() + 1), tensor<double>({2, 3, 4, 5, 6, 7}, {2, 3})));
  CHECK(has_same_bits(from_eigen(matrix.row(1)), tensor<double>({4, 5, 6})));
  CHECK(from_eigen(Eigen::MatrixXd(0, 3)).shape() == Shape{0, 3});
  matrix.setZero();
  CHECK(has_same_bits(x, tensor<double>({1, 2, 3, 4, 5, 6}, {2, 3})));

  RowMajorMatrix<double> rows = as_eigen<double>(x);
  const void* address = rows.data();
  CHECK(address_of(from_eigen(rows)) != address);
  CHECK(address_of(from_eigen(std::move(rows))) == address);
}

TEST_CASE("dlpack: a producer cannot change a tensor that Spool has taken") {
  Producer producer;
  producer.managed.dl_tensor.byte_offset = sizeof(float);
  const Tensor x = from_dlpack(&producer.managed);
  producer.values.fill(0);
  CHECK(has_same_bits(x, tensor<float>({2, 3, 4, 5, 6, 7}, {2, 3})));
  CHECK(producer.deletions == 1);
}

TEST_CASE("dlpack: an array that was copied for Spool is kept until its last tensor goes") {
  Producer producer;
  DLManagedTensorVersioned managed = {{1, 0},
                                      &producer,
                                      [](DLManagedTensorVersioned* self) {
                                        ++static_cast<Producer*>(self->manager_ctx)->deletions;
                                      },
                                      0,
                                      producer.managed.dl_tensor};
  CHECK(address_of(from_dlpack(&managed)) != producer.values.data());
  managed.flags = detail::dlpack_is_copied;
  Tensor x = from_dlpack(&managed);
  CHECK(address_of(x) == producer.values.data());
  CHECK(producer.deletions == 1);
  x = {};
  CHECK(producer.deletions == 2);
  managed.version.major = 2;
  CHECK_REFUSED(from_dlpack(&managed), "DLPack 2");
}

TEST_CASE("dlpack: strided, unaligned and odd bool arrays are copied") {
  Producer producer;
  DLTensor& array = producer.managed.dl_tensor;
  std::array<int64_t, 2> strides = {0, -2};
  array.strides = strides.data();
  array.byte_offset = 4 * sizeof(float);
  CHECK(has_values(from_dlpack(&producer.managed), {5, 3, 1, 5, 3, 1}));
  array.strides = nullptr;
  array.byte_offset = 1;
  CHECK(reinterpret_cast<uintptr_t>(address_of(from_dlpack(&producer.managed))) % 4 == 0);
  array.dtype = detail::dlpack_type(DType::boolean);
  CHECK(has_same_bits(from_dlpack(&producer.managed),
                      tensor<bool>({false, true, true, false, false, false}, {2, 3})));
}

TEST_CASE("dlpack: a refused array is still released") {
  Producer producer;
  DLTensor& array = producer.managed.dl_tensor;
  array.data = nullptr;
  CHECK_REFUSED(from_dlpack(&producer.managed), "without data");
  array.dtype = {kDLInt, 16, 1};
  CHECK_REFUSED(from_dlpack(&producer.managed), "16 bits");
  array.ndim = 9;
  CHECK_REFUSED(from_dlpack(&producer.managed), "ndim is 9");
  array.device.device_type = kDLCUDA;
  CHECK_REFUSED(from_dlpack(&producer.managed), "CPU");
  CHECK(producer.deletions == 4);
  CHECK_REFUSED(from_dlpack(static_cast<DLManagedTensor*>(nullptr)), "null");
  CHECK_REFUSED(to_dlpack(Tensor()), "undefined");
}

TEST_CASE("dlpack: an empty tensor leaves with a null pointer") {
  DLManagedTensor* managed = to_dlpack(zeros({2, 0}));
  CHECK(managed->dl_tensor.data == nullptr);
  CHECK(from_dlpack(managed).shape() == Shape{2, 0});
}

TEST_CASE("dlpack: a consumer cannot write into a tensor that Spool still holds") {
  for (const auto& [name, x] : samples()) CHECK(has_same_bits(from_dlpack(to_dlpack(x)), x));
  const auto check = [](auto to_consumer) {
    const auto zero_and_release = [](auto* managed) {
      void* data = managed->dl_tensor.data;
      std::fill_n(static_cast<float*>(data), 6, 0);
      const auto address = reinterpret_cast<uintptr_t>(data);
      managed->deleter(managed);
      return address;
    };
    Tensor x = sample(DType::f32);
    zero_and_release(to_consumer(x));
    zero_and_release(to_consumer(detail::TensorAccess::view(x, {6})));
    CHECK(has_same_bits(x, sample(DType::f32)));
    const auto address = reinterpret_cast<uintptr_t>(address_of(x));
    CHECK(zero_and_release(to_consumer(std::move(x))) == address);
  };
  check(to_dlpack);
  check(to_dlpack_versioned);
}

}  // namespace
}  // namespace spool::testing
