#include <spool/compile.h>

namespace spool {

Function compile(const Function& f) { return f; }

}  // namespace spool
