// Every case, in families. The cases are model-written.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "tests/reference/case.h"

namespace tensormill::reference {

// Takes cases one at a time, so that only one need be in memory.
using Sink = std::function<void(Case)>;

struct Family {
  std::string name;  // letters, digits and underscores; with a slash, it starts each case's id
  std::function<void(const Sink&)> make;
  std::optional<uint64_t> seed;  // if it is random
  bool huge = false;             // past 2^31 elements

  friend std::ostream& operator<<(std::ostream& out, const Family& family) {
    return out << family.name;
  }
};

// Small requests with their answers written out.
Family ListedFamily();
// Those, the sweeps that widen each reported fault to its whole kind, real workloads, and the huge.
std::vector<Family> FixedFamilies();
// A family for each op, and one of programs. Each has the first `percent` of its cases.
std::vector<Family> RandomFamilies(uint64_t seed, int percent = 100);

}  // namespace tensormill::reference
