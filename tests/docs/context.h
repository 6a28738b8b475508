// What the code in the docs may take for granted.
#pragma once

#include <spool/data.h>
#include <spool/onnx.h>
#include <spool/spool.h>

#include <iostream>

using namespace spool;

struct Net {
  Scope scope;

  Tensor operator()(Tensor x, Mode mode) const;
};

extern Tensor x, a, b, w, filter, bias, indices, loss;
extern Tensor images, labels, all_images, all_labels, test_images, test_labels;
extern Function f;
extern Device device;
extern ParameterStore store;
extern Scope scope;
extern Net net;
extern Linear layer;
extern AdamW optimizer;
extern DataLoader loader;
extern Metrics metrics;
extern std::vector<std::string> paths;
extern std::vector<int64_t> classes;
extern int64_t total_steps;
extern bool resuming;

void train_step();
