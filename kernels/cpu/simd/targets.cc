#include "kernels/cpu/simd/targets.h"

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "absl/strings/str_cat.h"
#include "hwy/cache_control.h"
#include "hwy/highway.h"
#include "hwy/targets.h"

namespace tensormill::cpu::simd {
namespace {

const std::vector<int64_t>& Supported() {
  static const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  return targets;
}

std::string Name(int64_t target) {
  if (target == HWY_AVX3) return "AVX-512";
  return target == HWY_EMU128 || target == HWY_SCALAR ? "portable" : hwy::TargetName(target);
}

std::atomic<size_t> current = 0;  // in Supported()

}  // namespace

std::vector<std::string> Targets() {
  std::vector<std::string> names(Supported().size());
  std::transform(Supported().begin(), Supported().end(), names.begin(), Name);
  return names;
}

std::string CurrentTarget() { return Name(Supported()[current]); }

bool UseTarget(const std::string& name) {
  for (size_t i = 0; i < Supported().size(); ++i) {
    if (Name(Supported()[i]) != name) continue;
    // Better targets have lower bits. Highway's own sort needs the worse ones left to it.
    hwy::DisableTargets(Supported()[i] - 1);
    current = i;
    return true;
  }
  return false;
}

std::string HighwayVersion() { return absl::StrCat(HWY_MAJOR, ".", HWY_MINOR, ".", HWY_PATCH); }

void Pause() { hwy::Pause(); }

}  // namespace tensormill::cpu::simd
