// Links the optional spool::onnx.
#include <spool/onnx.h>

#include <iostream>

int main() {
  const spool::Tensor x = spool::tensor<float>({-1, 2});
  spool::save_onnx("relu.onnx", spool::relu, {x});
  const spool::ParameterStore store;
  std::cout << spool::load_onnx("relu.onnx", store.root())(x, spool::Mode::eval) << '\n';
}
