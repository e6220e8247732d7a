#include "tests/reference/cases/fixed_cases.h"
#include "tests/reference/cases/random_cases.h"

namespace tensormill::reference {

void FilterCases(const Sink& cases) { ContractCases(cases); }
Case RandomBlur(Random& random) { return RandomMap(random); }
Case RandomMorphology(Random& random) { return RandomMap(random); }

}  // namespace tensormill::reference
