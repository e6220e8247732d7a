#include "tests/reference/cases/fixed_cases.h"
#include "tests/reference/cases/random_cases.h"

namespace tensormill::reference {

void FormulaCases(const Sink& cases) { ContractCases(cases); }
Case RandomUnary(Random& random) { return RandomMap(random); }
Case RandomWhere(Random& random) { return RandomMap(random); }
Case RandomResize(Random& random) { return RandomMap(random); }

}  // namespace tensormill::reference
