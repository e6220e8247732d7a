// The makers of the fixed families, by file. A case that is given no id is numbered.
#pragma once

#include "tests/reference/cases/families.h"

namespace tensormill::reference {

// reported.cc
void ReportedCases(const Sink& cases);

}  // namespace tensormill::reference
