// The bytes steer the making of a valid request, whose result must be the reference's.
#include <cstdlib>
#include <iostream>

#include "kernels/cpu/backend.h"
#include "tests/kernels/trial.h"
#include "tests/reference/cases/random_cases.h"

namespace tensormill::reference {

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static const std::unique_ptr<Backend> kBackend = cpu::MakeBackend({.threads = 2});
  static const std::vector<std::string> kTargets = cpu::SimdTargets();
  static conformance::Runner runner(*kBackend);
  Random random("fuzz", {data, size});
  cpu::UseSimdTarget(random.Pick(kTargets)).IgnoreError();
  const Case test =
      random.Pick({RandomReduce, RandomIndexReduce, RandomTopK, RandomScatter, RandomGather,
                   RandomReorder, RandomMap, RandomImage, RandomNms, RandomProgram, RandomUnary,
                   RandomWhere, RandomConcat, RandomSoftmax, RandomMatmul, RandomResize, RandomBlur,
                   RandomMorphology, RandomComponents})(random);
  absl::StatusOr<conformance::Trial> trial = conformance::Trial::For(test);
  const absl::Status status = trial.ok() ? trial->RunOnce(runner) : trial.status();
  if (status.ok()) return 0;
  std::cerr << Describe(test) << status << '\n';
  std::abort();
}

}  // namespace tensormill::reference
