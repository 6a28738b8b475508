// Logs to the folder that it is given each "name step value" of its input, and then prints a line.
#include <spool/metrics.h>

#include <iostream>

int main(int /*argc*/, char** argv) {
  spool::Metrics metrics;
  metrics.log_to_tensorboard(argv[1]);
  std::string name;
  int64_t step = 0;
  for (double value = 0; std::cin >> name >> step >> value;) {
    metrics.record(name, step, value);
    std::cout << '\n' << std::flush;
  }
}
