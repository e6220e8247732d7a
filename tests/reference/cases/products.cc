#include "tests/reference/cases/fixed_cases.h"
#include "tests/reference/cases/random_cases.h"

namespace tensormill::reference {

void ProductCases(const Sink& cases) { ContractCases(cases); }
Case RandomMatmul(Random& random) { return RandomMap(random); }

}  // namespace tensormill::reference
