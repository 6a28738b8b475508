// Links the optional spool::data, with each library that it is built on.
#include <spool/data.h>

#include <fstream>
#include <iostream>

int main() {
  spool::save_image("dot.jpg", spool::tensor<uint8_t>({7}, {1, 1}));
  std::ofstream("table.csv") << "x;y\n1,5;2\n";
  std::cout << spool::load_image("dot.jpg").spec() << ' ' << spool::load_csv("table.csv").values()
            << '\n';
}
