#include "kernels/cpu/simd/targets.h"

#include <sys/auxv.h>

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "absl/strings/str_cat.h"
#include "hwy/cache_control.h"
#include "hwy/highway.h"
#include "hwy/targets.h"

namespace tensormill::cpu::simd {
namespace {

std::vector<int64_t> Detect() {
#if HWY_ARCH_ARM_A64 && !defined(HWY_NEON_WITHOUT_AES)
  // Highway 1.0.3 denies that a CPU without AES, such as a Raspberry Pi 4's, has NEON, and warns
  // when its sort first looks. Neither that sort nor the kernels use AES.
  if ((getauxval(AT_HWCAP) & HWCAP_AES) == 0) {
    hwy::GetChosenTarget().Update(HWY_NEON);
    return {HWY_NEON};
  }
#endif
  return hwy::SupportedAndGeneratedTargets();
}

const std::vector<int64_t>& Supported() {
  static const std::vector<int64_t> targets = Detect();
  return targets;
}

std::string Name(int64_t target) {
  if (target == HWY_AVX3) return "AVX-512";
  if (target == HWY_EMU128 || target == HWY_SCALAR) return "portable";
  return HWY_ARCH_ARM_A64 ? "NEON" : hwy::TargetName(target);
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
    // Better targets have lower bits. Highway's own sort needs the worse ones left to it. On arm64
    // there is no choice, and this would undo Detect.
    if (!HWY_ARCH_ARM_A64) hwy::DisableTargets(Supported()[i] - 1);
    current = i;
    return true;
  }
  return false;
}

std::string HighwayVersion() { return absl::StrCat(HWY_MAJOR, ".", HWY_MINOR, ".", HWY_PATCH); }

void Pause() { hwy::Pause(); }

}  // namespace tensormill::cpu::simd
