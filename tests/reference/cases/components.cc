#include "tests/reference/cases/fixed_cases.h"
#include "tests/reference/cases/random_cases.h"

namespace tensormill::reference {

void ComponentCases(const Sink& cases) { ContractCases(cases); }
Case RandomComponents(Random& random) { return RandomMap(random); }

}  // namespace tensormill::reference
