#include <spool/margins.h>

namespace spool {

std::string to_string(const Margins& margins) {
  std::string text = "[";
  for (const auto& [before, after] : margins) {
    if (text.size() > 1) text += ',';
    text += to_string(Ints(before, after));
  }
  return text + ']';
}

}  // namespace spool
